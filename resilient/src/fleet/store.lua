-- Everything that a member does in Redis. All times are the server's, and each write sets an expiry.
--
-- KEYS: the hash of modes, a key that is never stored or else that of a pass, and the members and the sums of four rounds.
-- ARGV: the action, the number of the first of those rounds, and the action's own arguments.
-- It answers with the time, the code of the first command that was refused, and the action's result.
local ROUND_MS, ROUND_KEPT_MS, MODE_KEPT_MS, MOST_MODES = 500, 5000, 7 * 86400000, 1000

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local modes, absent = KEYS[1], KEYS[2]

-- A script may use only the keys that it is given, so the member has guessed the round.
local round = math.floor(now / ROUND_MS) - ARGV[2]
if round < 1 or round > 3 then
  return { now, false, false }
end
local last_members, last_sums, members, sums = unpack(KEYS, 2 * round + 1, 2 * round + 4)

-- A server that is full or read-only still has the modes to tell, so a refusal does not end the script.
local refusal = false
local function try(...)
  local reply = redis.pcall(...)
  if type(reply) == 'table' and reply.err then
    refusal = refusal or reply.err:match('%u%u%u+') or 'ERR'
    return nil
  end
  return reply
end

local function has_modes()
  return redis.call('TYPE', modes).ok == 'hash'
end

local function read_modes()
  return has_modes() and redis.call('HGETALL', modes) or {}
end

local actions = {}

-- The report is followed by a field of the sums and what to add to it, again and again. Of a
-- field that starts with `most-`, the greatest value is kept.
function actions.report(member, report)
  local is_first = try('HSETNX', members, member, report) == 1
  if is_first then
    try('PEXPIRE', members, ROUND_KEPT_MS)
    for at = 5, #ARGV, 2 do
      local field, value = ARGV[at], ARGV[at + 1]
      if field:sub(1, 5) ~= 'most-' then
        try('HINCRBY', sums, field, value)
      elseif tonumber(value) > (tonumber(try('HGET', sums, field) or 0) or 0) then
        try('HSET', sums, field, value)
      end
    end
    try('PEXPIRE', sums, ROUND_KEPT_MS)
  end
  return {
    is_first and 1 or 0,
    try('HEXISTS', last_members, member) or 0,
    try('HLEN', last_members) or 0,
    try('HGETALL', last_sums) or {},
    read_modes(),
  }
end

-- The reports of the last round, those that have come in this one, and the modes.
function actions.reports()
  -- This stores nothing, and is refused whenever the members' reports are.
  try('SET', absent, '', 'XX')
  return {
    try('HGETALL', last_members) or {},
    try('HGETALL', members) or {},
    read_modes(),
  }
end

-- An entry stays after it has ended, so that a member that was cut off learns that an older, longer
-- one is over. It goes after a week, or sooner if it is the oldest and its room is needed.
local function make_room_for(breaker)
  local entries, oldest, oldest_ms = redis.call('HGETALL', modes), nil, math.huge
  for at = 1, #entries, 2 do
    local is_read, entry = pcall(cjson.decode, entries[at + 1])
    local until_ms = is_read and type(entry) == 'table' and tonumber(entry.until_ms) or 0
    if until_ms + MODE_KEPT_MS < now then
      redis.call('HDEL', modes, entries[at])
    elseif (until_ms <= now or entry.mode == 'automatic') and until_ms < oldest_ms then
      oldest, oldest_ms = entries[at], until_ms
    end
  end
  return redis.call('HLEN', modes) < MOST_MODES
    or redis.call('HEXISTS', modes, breaker) == 1
    or (oldest and redis.call('HDEL', modes, oldest) == 1)
end

function actions.set_mode(breaker, mode, lasting_ms)
  local before = actions.reports()
  -- A full server refuses a script only at its first write, and never refuses a DEL. So the switch,
  -- which is a few bytes, works then too.
  redis.call('DEL', has_modes() and absent or modes)
  if not make_room_for(breaker) then
    return { 0, before }
  end
  redis.call('HSET', modes, breaker, string.format('{"mode":"%s","until_ms":%.0f}', mode, now + lasting_ms))
  redis.call('PEXPIRE', modes, MODE_KEPT_MS)
  return { 1, before }
end

-- The key holds when the next pass is due. Members ask only now and then, so one that is a little
-- late keeps to the grid. What a slower quota has left there counts for no longer than this one's `longest_ms`.
function actions.pass(interval_ms, lead, longest_ms)
  local key = KEYS[2]
  local due = math.min(tonumber(redis.pcall('GET', key) or 0) or 0, now + lead + longest_ms)
  if due > now + lead then
    return 0
  end
  due = (due < now - ROUND_MS and now or due) + interval_ms
  return try('SET', key, string.format('%.3f', due), 'PX', string.format('%.0f', due - now + ROUND_KEPT_MS)) and 1 or 0
end

local result = actions[ARGV[1]](ARGV[3], ARGV[4], ARGV[5])
return { now, refusal, result }
