// The usual scripts that clear a prefix, through one proxy, and what another then sees.
import assert from "node:assert/strict";
import Redis from "ioredis";

const [one, other] = [process.env.REDIS_PORT, process.env.OTHER_PORT].map((port) => new Redis(Number(port)));
const scripts = [
  "return redis.call('DEL', unpack(redis.call('KEYS', ARGV[1])))",
  "local n = 0 for _, key in ipairs(redis.call('KEYS', ARGV[1])) do n = n + redis.call('DEL', key) end return n",
  `local cursor, n = '0', 0
   repeat
     local page = redis.call('SCAN', cursor, 'MATCH', ARGV[1], 'COUNT', 100)
     cursor = page[1]
     if #page[2] > 0 then n = n + redis.call('UNLINK', unpack(page[2])) end
   until cursor == '0'
   return n`,
];

await one.set("kept", 1);
for (const script of scripts) {
  await other.mset(Array.from({ length: 300 }, (_, n) => [`cache:${n}`, n]).flat());
  assert.equal(await one.eval(script, 0, "cache:*"), 300);
  assert.deepEqual(await other.keys("*"), ["kept"]);
}
await Promise.all([one.quit(), other.quit()]);
