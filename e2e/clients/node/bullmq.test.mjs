// BullMQ, with its queue on one proxy and its workers on another. The argument, if any, is its prefix.
import assert from "node:assert/strict";
import { fork } from "node:child_process";
import { once } from "node:events";
import { FlowProducer, Queue, QueueEvents, Worker } from "bullmq";

const prefix = process.argv[2] ? { prefix: process.argv[2] } : {};
const one = { ...prefix, connection: { port: Number(process.env.REDIS_PORT) } };
const other = { ...prefix, connection: { port: Number(process.env.OTHER_PORT) } };

if (process.send) {
  new Worker("jobs", async () => process.kill(process.pid, "SIGKILL"), { ...other, lockDuration: 1000, stalledInterval: 500 });
} else {
  const [queue, events, flows] = [new Queue("jobs", one), new QueueEvents("jobs", one), new FlowProducer(one)];
  await events.waitUntilReady();
  const result = (job) => job.waitUntilFinished(events);

  const orphan = await queue.add("double", { n: 4 });
  await once(fork(process.argv[1], process.argv.slice(2)), "exit");
  assert.equal(await orphan.getState(), "active");

  const runs = new Map();
  const work = async (job) => {
    runs.set(job.id, (runs.get(job.id) ?? 0) + 1);
    if (job.name === "flaky" && job.attemptsMade < 2) throw new Error("not yet");
    if (job.name === "sum") return Object.values(await job.getChildrenValues()).reduce((a, b) => a + b);
    return 2 * job.data.n;
  };
  const workers = [one, other].map((options) => new Worker("jobs", work, { ...options, concurrency: 3, stalledInterval: 500 }));
  assert.equal(await result(orphan), 8);

  const bulk = await queue.addBulk(Array.from({ length: 20 }, (_, n) => ({ name: "double", data: { n }, opts: { priority: n % 3 } })));
  for (const job of bulk) {
    assert.equal(await result(job), 2 * job.data.n);
    assert.equal(runs.get(job.id), 1);
  }

  const delayed = await queue.add("double", { n: 21 }, { delay: 300 });
  assert.equal(await result(delayed), 42);
  assert.ok((await queue.getJob(delayed.id)).processedOn >= delayed.timestamp + 300);

  const retried = await queue.add("flaky", { n: 1 }, { attempts: 3, backoff: 50 });
  assert.equal(await result(retried), 2);
  assert.equal(runs.get(retried.id), 3);
  await assert.rejects(result(await queue.add("flaky", {})), /not yet/);

  const children = [1, 2, 3].map((n) => ({ name: "double", queueName: "jobs", data: { n } }));
  assert.equal(await result((await flows.add({ name: "sum", queueName: "jobs", children })).job), 12);

  assert.deepEqual(await queue.getJobCounts("completed", "failed", "active", "delayed"), { completed: 27, failed: 1, active: 0, delayed: 0 });
  await Promise.all(workers.map((worker) => worker.close()));
  await queue.obliterate();
  assert.equal(await queue.getJob(orphan.id), undefined);
  await Promise.all([queue, events, flows].map((each) => each.close()));
}
