// Bull, with its queue on one proxy and its worker on another. The argument, if any, is its prefix.
import assert from "node:assert/strict";
import { fork } from "node:child_process";
import { once } from "node:events";
import Queue from "bull";

const open = (port, settings) => new Queue("jobs", { redis: { port: Number(port) }, prefix: process.argv[2] ?? "bull", settings });

if (process.send) {
  open(process.env.OTHER_PORT, { lockDuration: 1000, stalledInterval: 500 }).process(async () => process.kill(process.pid, "SIGKILL"));
} else {
  const queue = open(process.env.REDIS_PORT);
  const orphan = await queue.add({ n: 4 });
  await once(fork(process.argv[1], process.argv.slice(2)), "exit");
  assert.equal(await orphan.getState(), "active");

  const [worker, runs] = [open(process.env.OTHER_PORT, { stalledInterval: 500 }), new Map()];
  worker.process(3, async (job) => {
    runs.set(job.id, (runs.get(job.id) ?? 0) + 1);
    if (job.data.flaky && job.attemptsMade < 2) throw new Error("not yet");
    return 2 * job.data.n;
  });
  assert.equal(await orphan.finished(), 8);

  const bulk = await queue.addBulk(Array.from({ length: 8 }, (_, n) => ({ data: { n }, opts: { priority: n % 3 } })));
  for (const job of bulk) {
    assert.equal(await job.finished(), 2 * job.data.n);
    assert.equal(runs.get(job.id), 1);
  }

  const delayed = await queue.add({ n: 21 }, { delay: 300 });
  assert.equal(await delayed.finished(), 42);
  assert.ok((await queue.getJob(delayed.id)).processedOn >= delayed.timestamp + 300);

  const retried = await queue.add({ n: 1, flaky: true }, { attempts: 3, backoff: 50 });
  assert.equal(await retried.finished(), 2);
  assert.equal(runs.get(retried.id), 3);
  await assert.rejects((await queue.add({ flaky: true })).finished(), /not yet/);

  assert.deepEqual(await queue.getJobCounts(), { waiting: 0, active: 0, completed: 11, failed: 1, delayed: 0, paused: 0 });
  await Promise.all([worker.close(), queue.close()]);
}
