// node-redis through the proxy. The keys a, b and c are on three shards.
import assert from "node:assert/strict";
import { setTimeout } from "node:timers/promises";
import { createClient } from "redis";

const url = `redis://127.0.0.1:${process.env.REDIS_PORT}`;
const redis = await createClient({ url }).connect();

assert.deepEqual(await Promise.all([redis.setBit("a", 42, 1), redis.setBit("b", 42, 1)]), [0, 0]);
assert.deepEqual(await redis.multi().bitOp("AND", "c", ["a", "b"]).expire("c", 60).bitCount("c").exec(), [6, 1, 1]);

const keys = [];
for await (const page of redis.scanIterator({ COUNT: 1 })) keys.push(...page);
assert.deepEqual(keys.sort(), ["a", "b", "c"]);
assert.equal(await redis.del(keys), 3);
assert.equal((await redis.clientInfo()).id, await redis.clientId());

const other = await redis.duplicate().connect();
const popped = other.blPop(["a", "b", "c"], 0);
await redis.rPush("b", "x");
assert.deepEqual(await popped, { key: "b", element: "x" });

let hear;
const heard = new Promise((resolve) => (hear = resolve));
await other.subscribe("news", hear);
assert.equal(await redis.publish("news", "hello"), 1);
assert.equal(await heard, "hello");

const caching = await createClient({ url, RESP: 3, clientSideCache: {} }).connect();
await redis.set("a", "old");
assert.deepEqual([await caching.get("a"), await caching.get("a")], ["old", "old"]);
assert.equal(caching.clientSideCache.stats().hitCount, 1);
await redis.set("a", "new");
while ((await caching.get("a")) !== "new") await setTimeout(1);

await Promise.all([redis.close(), other.close(), caching.close()]);
