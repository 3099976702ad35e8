-- One operation on one partition of a dictionary. KEYS[1] is its head, a Hash with these fields:
--   count     the number that the next member gets
--   reserved  no partition has counted, or will count, past this without raising it first
--   ceiling   how far this one may count: all partitions have reserved that much
--   node      the replication ID of the primary that counted last
--   buckets   a '1' for each bucket that has been made, and else a '0'
-- A status reply says what the proxy has to do first.
local head, operation, prefix, suffix = KEYS[1], ARGV[1], ARGV[2], ':' .. ARGV[3]
local FIRST, BUCKETS, CHUNK = 6, 16, 256
local call, floor = redis.call, math.floor
local LOST = redis.error_reply('LOST')
local MIGRATING = redis.error_reply('TRYAGAIN Multiple keys request during rehashing of slot')

local function bucketKey(index) return prefix .. 'b' .. index .. suffix end
local function chunkKey(index) return prefix .. 'c' .. index .. suffix end
local function thisNode() return string.match(call('INFO', 'replication'), 'master_replid:(%x+)') end

-- How many of the keys exist. It is nil while a migration has some of them on another node, or would make them there.
local function existing(keys)
  local found = redis.pcall('EXISTS', head, unpack(keys))
  return type(found) == 'number' and found - call('EXISTS', head) or nil
end

local function check(keys)
  local found = existing(keys)
  return found == nil and MIGRATING or found < #keys and LOST
end

local state = call('HMGET', head, 'count', 'reserved', 'ceiling', 'node', 'buckets')
local count, reserved, ceiling, made = tonumber(state[1]), tonumber(state[2]), tonumber(state[3]), state[5]

if not count or operation == 'measure' then
  local all = {}
  for index = 0, BUCKETS - 1 do all[index + 1] = bucketKey(index) end
  local found = existing(all)
  if not found then return MIGRATING end
  if operation == 'measure' then return reserved or found > 0 and 0 or -1 end
  if found > 0 then return LOST end
  if operation ~= 'create' then return redis.status_reply('NOHEAD') end
  reserved = 0
  call('HSET', head, 'count', 0, 'reserved', 0, 'ceiling', 0, 'node', thisNode(), 'buckets', string.rep('0', BUCKETS))
end

if operation == 'create' or operation == 'reserve' then
  return call('HSET', head, 'reserved', math.max(reserved, ARGV[4]))
elseif operation == 'allow' then
  return call('HSET', head, 'ceiling', math.max(ceiling, ARGV[4]))
end

local replies = {}

-- 'members' takes numbers. One that was skipped has no element, or the placeholder of an empty chunk.
if operation == 'members' then
  local keys = {}
  for i = FIRST, #ARGV do
    if tonumber(ARGV[i]) < count then keys[#keys + 1] = chunkKey(floor(ARGV[i] / CHUNK)) end
  end
  local refusal = check(keys)
  if refusal then return refusal end
  for i = FIRST, #ARGV do
    local member = tonumber(ARGV[i]) < count and call('LINDEX', chunkKey(floor(ARGV[i] / CHUNK)), ARGV[i] % CHUNK)
    replies[i - FIRST + 1] = member ~= '\254' and member
  end
  return replies
end

-- 'find' and 'add' take pairs of a bucket and a member.
local keys, old, new, fresh = {}, {}, {}, {}
for i = FIRST, #ARGV, 2 do
  local index = ARGV[i]
  if not keys[index] then
    keys[index] = bucketKey(index)
    if string.byte(made, index + 1) == 49 then
      old[#old + 1] = keys[index]
    else
      new[#new + 1], fresh[index] = keys[index], true
    end
  end
end
local refusal = check(old)
if refusal then return refusal end

if operation == 'find' then
  for i = FIRST, #ARGV, 2 do
    replies[#replies + 1] = not fresh[ARGV[i]] and tonumber(call('HGET', keys[ARGV[i]], ARGV[i + 1])) or -1
  end
  return replies
end

-- Another primary may have counted further than it told this one. ARGV[4] is the most that any partition had reserved
-- once the node ARGV[5] was the primary.
local node, start, most = thisNode(), count, (#ARGV - FIRST + 1) / 2
if node ~= state[4] then
  if node ~= ARGV[5] then return redis.status_reply('NEWNODE ' .. node) end
  start = math.max(count, ARGV[4])
end
if start + most > ceiling then return redis.status_reply('FULL ' .. start + most) end

for index = floor(count / CHUNK), floor((start + most) / CHUNK) do new[#new + 1] = chunkKey(index) end
for from = 1, #new, 1000 do
  if not existing({unpack(new, from, math.min(from + 999, #new))}) then return MIGRATING end
end
if start % CHUNK > 0 and call('LLEN', chunkKey(floor(start / CHUNK))) ~= start % CHUNK then return LOST end

-- The count goes first, so that no number is used again if something below fails.
call('HSET', head, 'count', start + most, 'node', node)
for index = math.ceil(count / CHUNK), floor(start / CHUNK) - 1 do
  call('DEL', chunkKey(index))
  call('RPUSH', chunkKey(index), '\254')
end
local added, n = {}, 0
for i = FIRST, #ARGV, 2 do
  local key, member = keys[ARGV[i]], ARGV[i + 1]
  if call('HSETNX', key, member, start + n) == 1 then
    replies[#replies + 1], added[n + 1], n = start + n, member, n + 1
  else
    replies[#replies + 1] = tonumber(call('HGET', key, member))
  end
end
local done = 0
while done < n do
  local at = (start + done) % CHUNK
  local key, upto = chunkKey(floor((start + done) / CHUNK)), math.min(n, done + CHUNK - at)
  if at == 0 then call('DEL', key) end
  call('RPUSH', key, unpack(added, done + 1, upto))
  done = upto
end
for index in pairs(fresh) do made = string.sub(made, 1, index) .. '1' .. string.sub(made, index + 2) end
call('HSET', head, 'count', start + n, 'buckets', made)
return replies
