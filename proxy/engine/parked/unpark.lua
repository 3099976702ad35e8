#!lua flags=allow-oom
-- Puts a parked value back. Returns 1 if the source does not take it.
-- KEYS: the parking place, the source. ARGV: the command that moves it back.
redis.pcall(unpack(ARGV))
return redis.call('EXISTS', KEYS[1])
