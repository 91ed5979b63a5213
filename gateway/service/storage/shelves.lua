-- Stored responses in Valkey. `shelves.py` explains nodes, and how owners share the room. Kept reasoning has shelves
-- under another PREFIX, on which a thought takes the place of a history, and each of its names that of a response.
--
--   PREFIX:response:OWNER:ID   a response's record, which expires with it
--   PREFIX:shelf:OWNER         a hash: `size`, and `data:NAME` and `link:NAME` for each node
--   PREFIX:shelf:OWNER:used    the owner's responses, by when they were last used
--   PREFIX:shelves:sizes       the owners, by the bytes that they hold
--   PREFIX:shelves:ends        OWNER:ID of every response, by when it expires
--
-- A server that is set to evict may lose any of these, so nothing here relies on one because another exists.

local prefix, memory_parts, operation = ARGV[1], tonumber(ARGV[2]), ARGV[3]
local sizes, ends = prefix .. ':shelves:sizes', prefix .. ':shelves:ends'
local time = redis.call('TIME')
local now = time[1] * 1000 + time[2] / 1000
-- The server does nothing else while a script runs, so a backlog is cleared over several calls.
local MOST_EXPIRED = 1000

local function record(owner, id) return prefix .. ':response:' .. owner .. ':' .. id end
local function shelf(owner) return prefix .. ':shelf:' .. owner end
local function used(owner) return shelf(owner) .. ':used' end

local function get_link(owner, name)
  local link = redis.call('HGET', shelf(owner), 'link:' .. name)
  return link and cjson.decode(link)
end

local function set_link(owner, name, link)
  redis.call('HSET', shelf(owner), 'link:' .. name, cjson.encode(link))
end

local function charge(owner, bytes)
  redis.call('ZADD', sizes, redis.call('HINCRBY', shelf(owner), 'size', bytes), owner)
end

local function sizes_by_owner()
  local found, listed = {}, redis.call('ZRANGE', sizes, 0, -1, 'WITHSCORES')
  for index = 1, #listed, 2 do found[listed[index]] = tonumber(listed[index + 1]) end
  return found
end

-- Removes a response, and the history on which nothing else rests.
local function drop(owner, id)
  redis.call('DEL', record(owner, id))
  redis.call('ZREM', ends, owner .. ':' .. id)
  redis.call('ZREM', used(owner), id)
  local name = 'response:' .. id
  local link = get_link(owner, name)
  while link and link.holders == 0 do
    redis.call('HDEL', shelf(owner), 'data:' .. name, 'link:' .. name)
    charge(owner, -link.size)
    name = link.parent
    link = get_link(owner, name)
    if link then
      link.holders = link.holders - 1
      set_link(owner, name, link)
    end
  end
  if redis.call('EXISTS', used(owner)) == 0 then
    redis.call('DEL', shelf(owner))
    redis.call('ZREM', sizes, owner)
  end
end

-- Drops the responses that have expired, and then those for which there is no room.
local function trim(room)
  for _, expired in ipairs(redis.call('ZRANGEBYSCORE', ends, '-inf', now, 'LIMIT', 0, MOST_EXPIRED)) do
    drop(string.match(expired, '^(%x+):(.*)$'))
  end
  local total = 0
  for _, size in pairs(sizes_by_owner()) do total = total + size end
  while total > room do
    local owner, size = unpack(redis.call('ZRANGE', sizes, -1, -1, 'WITHSCORES'))
    drop(owner, redis.call('ZRANGE', used(owner), 0, 0)[1] or '')
    total = total - size + (redis.call('ZSCORE', sizes, owner) or 0)
  end
end

-- Has all that a new or renewed response relies on last as long as it does.
local function prolong(owner, milliseconds)
  for _, key in ipairs({shelf(owner), used(owner), sizes, ends}) do
    if redis.call('PTTL', key) < tonumber(milliseconds) then redis.pcall('PEXPIRE', key, milliseconds) end
  end
end

local memory_report
-- Returns a field of the server's report on its memory, or nil if the gateway's user may not read that.
local function memory(field)
  memory_report = memory_report or redis.pcall('INFO', 'memory')
  return type(memory_report) == 'string' and string.match(memory_report, '\n' .. field .. ':(%S+)') or nil
end

-- Returns the bytes that responses may take. The server needs the rest of its memory for quotas, and for a copy of
-- each record on its way in or out. If it ran out, it might evict a quota.
local function room_within(limit)
  local most = tonumber(memory('maxmemory') or 0)
  return math.min(tonumber(limit), most > 0 and math.floor(most / memory_parts) or math.huge)
end

local operations = {}

-- Trims, and returns the room. If the server refuses writes when it is full, the bytes that it has left follow.
function operations.check(limit)
  local room = room_within(limit)
  trim(room)
  local most = tonumber(memory('maxmemory') or 0)
  if most == 0 or memory('maxmemory_policy') ~= 'noeviction' then return {room} end
  memory_report = nil -- trimming may have freed memory
  return {room, most - memory('used_memory') + (memory('mem_not_counted_for_evict') or 0)}
end

operations.drop = drop

-- Returns the position of the last of the names, which are separated by spaces, that the owner has a node for.
function operations.find(owner, listed)
  local names = {}
  for name in string.gmatch(listed, '%S+') do names[#names + 1] = name end
  for index = #names, 1, -1 do
    if redis.call('HEXISTS', shelf(owner), 'link:' .. names[index]) == 1 then return index end
  end
  return 0
end

-- Adds a response and its nodes. Each comes as a name, data and a size, and rests on the one before.
function operations.put(owner, id, content, limit, milliseconds, parent, ...)
  local nodes, room = {...}, room_within(limit)
  trim(room)
  local below = get_link(owner, parent)
  if parent ~= '' and not below then return 'orphaned' end

  local needed, others = below and below.total or 0, 0
  for index = 3, #nodes, 3 do needed = needed + nodes[index] end
  for other, size in pairs(sizes_by_owner()) do
    if other ~= owner then others = others + math.min(size, needed) end
  end
  if needed + others > room then return 'too large' end

  redis.call('SET', record(owner, id), content, 'PX', milliseconds)
  for index = 1, #nodes, 3 do
    local name, data, size = nodes[index], nodes[index + 1], tonumber(nodes[index + 2])
    -- Another request may have added the same history since `find`.
    local link = get_link(owner, name)
    if not link then
      link = {parent = parent, size = size, total = size + (below and below.total or 0), holders = 0}
      redis.call('HSET', shelf(owner), 'data:' .. name, data)
      set_link(owner, name, link)
      charge(owner, size)
      if below then
        below.holders = below.holders + 1
        set_link(owner, parent, below)
      end
    end
    parent, below = name, link
  end
  redis.call('ZADD', used(owner), now, id)
  redis.call('ZADD', ends, now + milliseconds, owner .. ':' .. id)
  prolong(owner, milliseconds)
  trim(room)
  return 'stored'
end

-- Returns a response's record, and then the data of `depth` nodes from its own down. A depth of -1 reads them all.
function operations.read(owner, id, depth)
  local content = redis.call('GET', record(owner, id))
  if not content then return {} end
  -- A server that is full or read-only refuses this, and can still be read.
  redis.pcall('ZADD', used(owner), 'XX', now, id)
  local found, name = {content}, 'response:' .. id
  local link = get_link(owner, name)
  while link and #found - 1 ~= tonumber(depth) do
    found[#found + 1] = redis.call('HGET', shelf(owner), 'data:' .. name)
    name = link.parent
    link = get_link(owner, name)
  end
  return found
end

-- Keeps a thought under each of the names, which are separated by spaces. A name's record names the thought's node.
function operations.keep(owner, listed, milliseconds, limit, thought, text, overhead)
  for name in string.gmatch(listed, '%S+') do
    -- A full server refuses a script only at its first write, and only if that could take memory.
    redis.call('SET', record(owner, name), thought, 'PX', milliseconds)
    drop(owner, name)
    local size = #text + overhead
    operations.put(owner, name, thought, limit, milliseconds, '', thought, text, size, 'response:' .. name, '', overhead)
  end
end

-- Returns a row for each thought that any of the names stands for: its text, and then those names. It renews them.
function operations.recall(owner, listed, milliseconds)
  local rows, by_thought = {}, {}
  for name in string.gmatch(listed, '%S+') do
    local thought = redis.call('GET', record(owner, name))
    local text = thought and not by_thought[thought] and redis.call('HGET', shelf(owner), 'data:' .. thought)
    if text then
      by_thought[thought] = {text}
      rows[#rows + 1] = by_thought[thought]
    end
    if by_thought[thought] then
      table.insert(by_thought[thought], name)
      -- A server that is read-only refuses these, and can still be read.
      redis.pcall('PEXPIRE', record(owner, name), milliseconds)
      redis.pcall('ZADD', used(owner), 'XX', now, name)
      redis.pcall('ZADD', ends, 'XX', now + milliseconds, owner .. ':' .. name)
    end
  end
  if #rows > 0 then prolong(owner, milliseconds) end
  return rows
end

return operations[operation](unpack(ARGV, 4))
