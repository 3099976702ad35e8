-- Runs a command on copies of keys from other slots, and leaves none of them.
-- KEYS: the copies' names, then the command's keys in this slot.
-- ARGV: the number of copies, which one to export or 0, an expiry and a payload for each, then the command.
-- Returns the command's reply, or {reply, payload, expiry, how many scores are too high for a geohash} of an export.
local copies, export, reply = tonumber(ARGV[1]), KEYS[tonumber(ARGV[2])], nil
for i = 1, copies do
  local expiry, payload = ARGV[1 + 2 * i], ARGV[2 + 2 * i]
  if payload ~= '' then
    local restored = redis.pcall('RESTORE', KEYS[i], expiry, payload, 'ABSTTL')
    if restored.err then
      reply = restored
      break
    end
  end
end
reply = reply or redis.pcall(unpack(ARGV, 3 + 2 * copies))
if export then
  local high = redis.call('TYPE', export).ok == 'zset' and redis.call('ZCOUNT', export, '4503599627370496', 'inf') or 0
  reply = {reply, redis.call('DUMP', export) or '', redis.call('PEXPIRETIME', export), high}
end
redis.call('UNLINK', unpack(KEYS, 1, copies))
return reply
