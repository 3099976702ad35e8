#!lua
-- Spends a ticket, and takes a value out of its source.
-- KEYS: the ticket, the source, the parking place. ARGV: the command that moves it there.
if redis.call('DEL', KEYS[1]) == 0 then
  return redis.error_reply('ERR the move took too long, and was undone')
end
return redis.pcall(unpack(ARGV))
