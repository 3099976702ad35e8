// ioredis through the proxy. The keys a, b and c are on three shards.
import assert from "node:assert/strict";
import { once } from "node:events";
import Redis from "ioredis";

const redis = new Redis(Number(process.env.REDIS_PORT));
const values = (results) => results.map(([error, value]) => error ?? value);

assert.deepEqual(values(await redis.pipeline().setbit("a", 42, 1).setbit("b", 42, 1).exec()), [0, 0]);
assert.deepEqual(values(await redis.multi().bitop("AND", "c", "a", "b").expire("c", 60).bitcount("c").exec()), [6, 1, 1]);

// It sends a script's text once, and from then on only its hash, with no second try in a pipeline.
redis.defineCommand("size", { numberOfKeys: 1, lua: "return redis.call('STRLEN', KEYS[1])" });
assert.deepEqual(values(await redis.pipeline().size("a").size("b").size("c").exec()), [6, 6, 6]);

const keys = (await redis.scanStream({ count: 1 }).toArray()).flat();
assert.deepEqual(keys.sort(), ["a", "b", "c"]);
assert.equal(await redis.del(keys), 3);

const other = redis.duplicate();
const popped = other.blpop("a", "b", "c", 0);
await redis.rpush("b", "x");
assert.deepEqual(await popped, ["b", "x"]);

await other.subscribe("news");
const message = once(other, "message");
assert.equal(await redis.publish("news", "hello"), 1);
assert.deepEqual(await message, ["news", "hello"]);

const ended = [once(redis, "end"), once(other, "end")];
await Promise.all([redis.quit(), other.quit(), ...ended]);
