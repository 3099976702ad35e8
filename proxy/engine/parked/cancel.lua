#!lua flags=allow-oom
-- Withdraws the ticket KEYS[1], unless it has become a receipt. Returns 1 if it has.
if redis.call('GET', KEYS[1]) == 'delivered' then
  return 1
end
redis.call('DEL', KEYS[1])
return 0
