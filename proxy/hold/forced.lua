#!lua flags=allow-oom
-- Runs commands on a node that has refused them, as at maxmemory, since the rest of a transaction must follow its first write.
-- KEYS: the slot's pending key, and one that never exists, so that a slot which is half migrated refuses the whole script.
-- ARGV: the protocol of the replies, and then each command after its number of words.
local commands, at = {}, 2
while at <= #ARGV do
  local words = tonumber(ARGV[at])
  if words > 7000 then
    return redis.error_reply('ERR a command is too long for a script')
  end
  commands[#commands + 1] = {at + 1, at + words}
  at = at + words + 1
end

redis.setresp(tonumber(ARGV[1]))
local replies = {}
for i, command in ipairs(commands) do
  -- A null would end the list, so each reply gets a list of its own.
  replies[i] = {(redis.pcall(unpack(ARGV, command[1], command[2])))}
end
return replies
