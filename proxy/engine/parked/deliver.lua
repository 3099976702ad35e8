#!lua
-- Puts a copy of a parked value into its destination, at most once.
-- KEYS: the ticket, a name for the copy, the destination. ARGV: an expiry, a payload, then the command that moves the copy.
-- Returns 1 if it is delivered, 0 if it was cancelled, or {reply} if Redis turns it down, which cancels it.
local ticket = redis.call('GET', KEYS[1])
if ticket ~= 'open' then
  return ticket == 'delivered' and 1 or 0
end
local reply = redis.pcall('RESTORE', KEYS[2], ARGV[1], ARGV[2], 'ABSTTL')
local refused = reply.err
if not refused then
  reply = redis.pcall(unpack(ARGV, 3))
  refused = redis.call('UNLINK', KEYS[2]) == 1 or (type(reply) == 'table' and reply.err)
end
if refused then
  redis.call('DEL', KEYS[1])
  return {reply}
end
redis.call('SET', KEYS[1], 'delivered')
return 1
