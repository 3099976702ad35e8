// Prints how many jobs BullMQ adds and runs in a second, with 10 producers and a worker that takes 10 at a time.
import { Queue, Worker } from "bullmq";

const [prefix, count] = [process.argv[2], Number(process.argv[3])];
const queue = new Queue("bench", { prefix, connection: { port: Number(process.env.REDIS_PORT) } });
const worker = new Worker("bench", async () => 1, { prefix, concurrency: 10, connection: { port: Number(process.env.OTHER_PORT) } });

async function run(jobs) {
  let [added, completed] = [0, 0];
  const done = new Promise((resolve) => worker.on("completed", () => ++completed === jobs && resolve()));
  const produce = async () => {
    while (added++ < jobs) await queue.add("job", { added });
  };
  await Promise.all([done, ...Array.from({ length: 10 }, produce)]);
}

await run(count / 5);
const began = performance.now();
await run(count);
console.log((1000 * count) / (performance.now() - began));
await Promise.all([worker.close(), queue.close()]);
