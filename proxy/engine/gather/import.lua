-- Runs a command on copies of keys from other slots, and leaves none of them.
-- KEYS: the copies' names, then the command's keys in this slot.
-- ARGV: the protocol, the number of copies, which one to export or 0, an expiry and a payload for each, then the command.
-- Returns the command's reply, or {reply, payload, expiry} if a copy is exported.
local copies, export, reply = tonumber(ARGV[2]), KEYS[tonumber(ARGV[3])], nil
for i = 1, copies do
  local expiry, payload = ARGV[2 + 2 * i], ARGV[3 + 2 * i]
  if payload ~= '' then
    local restored = redis.pcall('RESTORE', KEYS[i], expiry, payload, 'ABSTTL')
    if restored.err then
      reply = restored
      break
    end
  end
end
if not reply then
  redis.setresp(tonumber(ARGV[1]))
  reply = redis.pcall(unpack(ARGV, 4 + 2 * copies))
end
if export then
  reply = {reply, redis.call('DUMP', export) or '', redis.call('PEXPIRETIME', export)}
end
redis.call('UNLINK', unpack(KEYS, 1, copies))
return reply
