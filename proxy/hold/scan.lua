-- Lists the places in ARGV, from 0, of the keys that exist or that are not this node's to speak for.
local found = {}
for i, key in ipairs(ARGV) do
  local reply = redis.pcall('EXISTS', key)
  if type(reply) == 'table' and not string.find(reply.err, 'non local') then
    return reply
  elseif reply ~= 0 then
    found[#found + 1] = i - 1
  end
end
return found
