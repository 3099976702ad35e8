#!lua flags=allow-oom
-- Runs commands once, and stores their replies with them. Returns those as one string, in RESP.
-- KEYS: the journal, and a key that never exists.
-- ARGV: the replies' field, an entry's field, that entry or '', the protocol, the commands' database, the journal's,
-- and then each command after its number of words.
local field, proto = ARGV[1], tonumber(ARGV[4])
local stored = field == '' and '' or redis.call('HGET', KEYS[1], field)
if stored then
  if ARGV[3] ~= '' then redis.call('HSET', KEYS[1], ARGV[2], ARGV[3]) end
  return stored
end

local function encode(v)
  local kind = type(v)
  if kind == 'string' then return '$' .. #v .. '\r\n' .. v .. '\r\n' end
  if kind == 'number' then return v >= 2^63 and ':9223372036854775807\r\n' or string.format(':%d\r\n', v) end
  if kind == 'boolean' and proto == 3 then return v and '#t\r\n' or '#f\r\n' end
  if kind ~= 'table' then return v and ':1\r\n' or proto == 3 and '_\r\n' or '$-1\r\n' end
  if v.ok then return '+' .. v.ok .. '\r\n' end
  if v.err then return '-' .. v.err:gsub('[\r\n]', ' ') .. '\r\n' end
  if v.double then return string.format(',%.17g\r\n', v.double) end
  if v.big_number then return '(' .. v.big_number .. '\r\n' end
  if v.verbatim_string then return '=' .. encode(v.verbatim_string.format .. ':' .. v.verbatim_string.string):sub(2) end
  local items = {}
  for key, value in pairs(v.map or v.set or {}) do items[#items + 1] = encode(key) .. (v.map and encode(value) or '') end
  for i = 1, table.maxn(v) do items[i] = encode(v[i]) end
  return (v.map and '%' or v.set and '~' or '*') .. #items .. '\r\n' .. table.concat(items)
end

-- unpack gives fewer than 8,000 values.
local function call(first, last, ...)
  if last < first then return redis.pcall(...) end
  return call(first, last - 1, ARGV[last], ...)
end

-- The plans of some commands have a script of the proxy's own, which no script may give to EVAL.
local function eval(first, last)
  local keys, args, count = {}, {}, tonumber(ARGV[first + 2])
  for i = first + 3, last do table.insert(#keys < count and keys or args, ARGV[i]) end
  redis.setresp(2)
  local ran, reply = pcall(loadstring('local KEYS, ARGV = ... ' .. ARGV[first + 1]:gsub('^#![^\n]*', '')), keys, args)
  redis.set_repl(redis.REPL_ALL)
  if ran or type(reply) == 'table' then return reply end
  return {err = reply}
end

if ARGV[5] ~= ARGV[6] then redis.call('SELECT', ARGV[5]) end
local replies, at = {}, 7
while at <= #ARGV do
  local first, last = at + 1, at + ARGV[at]
  local most = math.max(first, last - 7900)
  if proto == 3 or at > 7 then redis.setresp(proto) end
  if ARGV[first] == 'EVAL' then
    replies[#replies + 1] = encode(eval(first, last))
  else
    replies[#replies + 1] = encode(call(first, most - 1, unpack(ARGV, most, last)))
  end
  at = last + 1
end
if ARGV[5] ~= ARGV[6] then redis.call('SELECT', ARGV[6]) end
stored = '*' .. #replies .. '\r\n' .. table.concat(replies)
redis.call('HSET', KEYS[1], field, stored, unpack(ARGV, 2, ARGV[3] == '' and 1 or 3))
return stored
