"""An rq worker on another proxy runs a job, and then the job that depends on it."""

import os

import redis
import rq

connection = redis.Redis(port=int(os.environ["REDIS_PORT"]))
queue = rq.Queue(connection=connection)
first = queue.enqueue("operator.add", 40, 2)
second = queue.enqueue("operator.mul", 6, 9, depends_on=first)

rq.Worker([queue.name], connection=redis.Redis(port=int(os.environ["OTHER_PORT"]))).work(max_jobs=2)

assert (first.return_value(refresh=True), second.return_value(refresh=True)) == (42, 54)
assert queue.count == 0
assert queue.finished_job_registry.count == 2
