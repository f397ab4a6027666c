-- Everything that a member does in Redis. KEYS[1] is the hash of modes, and ARGV starts with the
-- action and the prefix of the keys. All times are the server's, and each write sets an expiry.
local ROUND_MS, ROUND_KEPT_MS, MODE_KEPT_MS, MOST_MODES = 500, 5000, 7 * 86400000, 1000

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local action, prefix, modes = ARGV[1], ARGV[2], KEYS[1]

local function key(rounds_ago, part)
  return string.format('%sround:%.0f:%s', prefix, math.floor(now / ROUND_MS) - rounds_ago, part)
end

local function has_modes()
  return redis.call('TYPE', modes).ok == 'hash'
end

if action == 'report' then
  -- The member's name, its report, and then pairs of a sum and what to add to it.
  local is_first = redis.call('HSETNX', key(0, 'members'), ARGV[3], ARGV[4])
  redis.call('PEXPIRE', key(0, 'members'), ROUND_KEPT_MS)
  if is_first == 1 and #ARGV > 4 then
    for at = 5, #ARGV, 2 do
      redis.call('HINCRBY', key(0, 'sums'), ARGV[at], ARGV[at + 1])
    end
    redis.call('PEXPIRE', key(0, 'sums'), ROUND_KEPT_MS)
  end
  return {
    now,
    is_first,
    redis.call('HEXISTS', key(1, 'members'), ARGV[3]),
    redis.call('HLEN', key(1, 'members')),
    redis.call('HGETALL', key(1, 'sums')),
    has_modes() and redis.call('HGETALL', modes) or {},
  }
end

if action == 'set-mode' then
  -- The breaker, the mode, and for how many milliseconds. An entry stays after it has expired, so
  -- that a member that was cut off learns that an older, longer one is over.
  if not has_modes() then
    redis.call('DEL', modes)
  end
  local entries = redis.call('HGETALL', modes)
  for at = 1, #entries, 2 do
    local is_read, entry = pcall(cjson.decode, entries[at + 1])
    local until_ms = is_read and type(entry) == 'table' and tonumber(entry.until_ms) or 0
    if until_ms + MODE_KEPT_MS < now then
      redis.call('HDEL', modes, entries[at])
    end
  end
  if redis.call('HLEN', modes) >= MOST_MODES and redis.call('HEXISTS', modes, ARGV[3]) == 0 then
    return 0
  end
  redis.call('HSET', modes, ARGV[3], string.format('{"mode":"%s","until_ms":%.0f}', ARGV[4], now + ARGV[5]))
  redis.call('PEXPIRE', modes, MODE_KEPT_MS)
  return 1
end

-- The reports of the last round, and then those that have come in this one.
return { redis.call('HGETALL', key(1, 'members')), redis.call('HGETALL', key(0, 'members')) }
