# A Sidekiq process on one proxy runs the jobs that are pushed through another: at once, later, and after a failure.
require "sidekiq"
require "sidekiq/api"

Redis.silence_deprecations = true
Sidekiq.configure_client { |config| config.redis = { url: "redis://127.0.0.1:#{ENV.fetch("REDIS_PORT")}" } }
Sidekiq.configure_server do |config|
  config.redis = { url: "redis://127.0.0.1:#{ENV.fetch("OTHER_PORT")}" }
  config.options[:poll_interval_average] = 0.2
end

class Double
  include Sidekiq::Worker

  def perform(number)
    raise "not yet" if number.zero? && Sidekiq.redis { |redis| redis.incr("tries") } == 1

    Sidekiq.redis { |redis| redis.rpush("results", 2 * number) }
  end
end

def await(what)
  deadline = Time.now + 90
  until yield
    abort "timed out until #{what}" if Time.now > deadline
    sleep 0.05
  end
end

unless Sidekiq.server?
  server = spawn("sidekiq", "--require", File.expand_path(__FILE__), "--concurrency", "2")
  begin
    [0, 1, 2].each { |number| Double.perform_async(number) }
    Double.perform_in(0.5, 21)
    await("the heartbeat is seen") { Sidekiq::ProcessSet.new.size == 1 }
    await("the job has failed") { Sidekiq::RetrySet.new.size == 1 }
    Sidekiq::RetrySet.new.retry_all
    await("all have run") { Sidekiq.redis { |redis| redis.lrange("results", 0, -1) }.map(&:to_i).sort == [0, 2, 4, 42] }
  ensure
    Process.kill("TERM", server)
    Process.wait(server)
  end
  stats = Sidekiq::Stats.new
  counts = [stats.processed, stats.failed, stats.enqueued, stats.scheduled_size, stats.retry_size]
  abort "the counts are #{counts}" unless counts == [5, 1, 0, 0, 0]
end
