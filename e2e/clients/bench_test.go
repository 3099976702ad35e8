package clients

import (
	"bytes"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/bitspan/bitspan/e2e/harness"
)

// BenchmarkBullMQ gives the jobs that are added and run in a second, as a share of those on one Redis.
func BenchmarkBullMQ(b *testing.B) {
	rate := func(b *testing.B, one, other, prefix string, jobs int) float64 {
		if testing.Short() {
			jobs /= 5
		}
		output := runOn(b, one, other, "node", "node/bullmq.bench.mjs", prefix, fmt.Sprint(jobs))
		rate, err := strconv.ParseFloat(string(bytes.TrimSpace(output)), 64)
		if err != nil {
			b.Fatal(err)
		}
		return rate
	}
	for _, proxies := range []int{1, 2} {
		for _, c := range []struct {
			prefix string
			jobs   int
		}{{"bull", 1000}, {"{bull}", 5000}} {
			b.Run(fmt.Sprintf("proxies=%d/prefix=%s", proxies, c.prefix), func(b *testing.B) {
				cluster, oracle := harness.SharedCluster(b, harness.Redis88), harness.SharedOracle(b).Addr()
				one := harness.StartPlainProxy(b, cluster)
				other := one
				if proxies == 2 {
					other = harness.StartPlainProxy(b, cluster)
				}
				direct, proxied := rate(b, oracle, oracle, c.prefix, 5000), rate(b, one.Addr, other.Addr, c.prefix, c.jobs)
				b.ReportMetric(direct, "redis-jobs/s")
				b.ReportMetric(proxied, "jobs/s")
				b.ReportMetric(proxied/direct, "share")
			})
		}
	}
}

// BenchmarkLongScript gives how many times longer a script takes that makes ten times the calls, each on a new key.
func BenchmarkLongScript(b *testing.B) {
	cluster := harness.SharedCluster(b, harness.Redis88)
	harness.StartPlainProxy(b, cluster)
	client := harness.StartPlainProxy(b, cluster).Dial(b)
	seconds := func(calls int) float64 {
		cluster.Flush(b)
		began := time.Now()
		client.Must("EVAL", "for i = 1, ARGV[1] / 2 do redis.call('INCR', 'k' .. i) redis.call('GET', 'k' .. i) end", 0, calls)
		return time.Since(began).Seconds()
	}
	short, long := seconds(10_000), seconds(100_000)
	b.ReportMetric(long, "s/100k-calls")
	b.ReportMetric(long/short, "times-10k-calls")
}
