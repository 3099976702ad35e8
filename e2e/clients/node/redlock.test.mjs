// redlock on several resources, through two proxies. The keys a, b and c are on three shards.
import assert from "node:assert/strict";
import Redis from "ioredis";
import Redlock from "redlock";

const clients = [process.env.REDIS_PORT, process.env.OTHER_PORT].map((port) => new Redis(Number(port)));
const [one, other] = clients.map((client) => new Redlock([client], { retryCount: 0 }));

const lock = await one.lock(["a", "b"], 60_000);
await assert.rejects(other.lock(["c", "b"], 60_000), Redlock.LockError);
assert.equal(await clients[1].exists("c"), 0);
await (await lock.extend(120_000)).unlock();

// Of two that want the same resources at once, exactly one gets them.
for (let round = 0; round < 20; round++) {
  const tries = await Promise.allSettled([one.lock(["a", "b", "c"], 60_000), other.lock(["c", "b", "a"], 60_000)]);
  const won = tries.filter(({ status }) => status === "fulfilled");
  assert.equal(won.length, 1);
  await won[0].value.unlock();
}
assert.equal(await clients[0].exists("a", "b", "c"), 0);
await Promise.all(clients.map((client) => client.quit()));
