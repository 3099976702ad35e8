-- Runs FLUSHDB or FLUSHALL, and spares one pending key, which is in database 0 of at most one node.
-- ARGV: that key, the database, and the command. With no shebang, a script may use a key that it has not declared.
local function use(db)
  if ARGV[2] ~= '0' then redis.call('SELECT', db) end
end

use(0)
local record = redis.pcall('DUMP', ARGV[1])
use(ARGV[2])
local reply = redis.pcall(unpack(ARGV, 3))
use(0)
if type(record) == 'string' then redis.call('RESTORE', ARGV[1], 0, record, 'REPLACE') end
return reply
