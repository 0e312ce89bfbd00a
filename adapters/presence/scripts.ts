/**
 * Presence in Redis. A room belongs to one partition. Under that one's prefix and `presence:`:
 *
 *     leases           sorted set: holder -> when its lease ends, by Redis's clock
 *     sequences        hash: holder -> the number of its last write
 *     holder:<holder>  set of `room \n user \n socket`, for removing a dead holder's claims
 *     room:<room>      sorted set of `user \n socket \n holder`, in lexical order
 *     sockets, users   hashes: room -> how many distinct ones it has
 *     info:<holder>    hash: socket -> the JSON that other members see of it, if any
 *
 * and, only for rooms whose members some worker is watching:
 *
 *     watchers:<room>    hash: watcher -> its grace for leaves, in ms
 *     watcher:<watcher>  the number of its last poll. It expires when the polls stop
 *     changes:<watcher>  set of `room \n user`, for each user who may have come or gone since its last poll
 *     left:<room>        hash: user -> `when the grace ends \n info`, for users who have just lost a socket
 *
 * A holder is one worker under one lease. Two holders claim the same socket when it resumes on another worker while its
 * old connection is half-open; it counts once, until both have let go. Rooms, users and sockets are written as JSON,
 * which never holds a raw newline, and a socket with no user has the user `null`.
 */
export const SHARED = String.raw`
local prefix = ARGV[1] .. "presence:"
local leases, sequences = prefix .. "leases", prefix .. "sequences"
local time = redis.call("TIME")
local now = time[1] * 1000 + math.floor(time[2] / 1000)

-- "\v" sorts just after "\n", so this range holds the members that start with the given fields.
local function has(key, fields)
  return redis.call("ZRANGEBYLEX", key, "[" .. fields .. "\n", "(" .. fields .. "\v", "LIMIT", 0, 1)[1] ~= nil
end

local function tally(what, room, change)
  if redis.call("HINCRBY", prefix .. what, room, change) <= 0 then redis.call("HDEL", prefix .. what, room) end
end

-- Called while the claim itself is absent: if no other claim covers its socket or user, they have come or gone.
-- Returns whether the user has.
local function recount(room, user, socket, change)
  local key = prefix .. "room:" .. room
  if has(key, user .. "\n" .. socket) then return false end
  tally("sockets", room, change)
  if user == "null" or has(key, user) then return false end
  tally("users", room, change)
  return true
end

local function infoOf(holder, socket)
  return redis.call("HGET", prefix .. "info:" .. holder, socket) or ""
end

-- Tells a room's watchers that a user may have come or gone. Returns their longest grace, or nil if there is no watcher.
local function notify(room, user)
  local watchers, graceMs = redis.call("HGETALL", prefix .. "watchers:" .. room), nil
  for i = 1, #watchers, 2 do
    local ttl = redis.call("PTTL", prefix .. "watcher:" .. watchers[i])
    if ttl > 0 then
      redis.call("SADD", prefix .. "changes:" .. watchers[i], room .. "\n" .. user)
      redis.call("PEXPIRE", prefix .. "changes:" .. watchers[i], ttl)
      graceMs = math.max(graceMs or 0, tonumber(watchers[i + 1]))
    else
      redis.call("HDEL", prefix .. "watchers:" .. room, watchers[i])
    end
  end
  return graceMs
end

local function split(claim)
  return string.match(claim, "^([^\n]*)\n([^\n]*)\n(.*)$")
end

local function add(holder, claim)
  if redis.call("SADD", prefix .. "holder:" .. holder, claim) == 0 then return end
  local room, user, socket = split(claim)
  if recount(room, user, socket, 1) and notify(room, user) then redis.call("HDEL", prefix .. "left:" .. room, user) end
  redis.call("ZADD", prefix .. "room:" .. room, 0, user .. "\n" .. socket .. "\n" .. holder)
end

-- The user gets the watchers' grace, and at least leastGraceMs. Without that argument they get no new one.
-- It starts even if they have another claim, since that may be a killed worker's, which is about to be swept.
local function remove(holder, claim, leastGraceMs)
  redis.call("SREM", prefix .. "holder:" .. holder, claim)
  local room, user, socket = split(claim)
  if redis.call("ZREM", prefix .. "room:" .. room, user .. "\n" .. socket .. "\n" .. holder) == 0 then return end
  recount(room, user, socket, -1)
  local graceMs = user ~= "null" and notify(room, user)
  if not graceMs or not leastGraceMs then return end
  graceMs = math.max(graceMs, leastGraceMs)
  local left = prefix .. "left:" .. room
  if graceMs == 0 then return redis.call("HDEL", left, user) end
  redis.call("HSET", left, user, string.format("%.0f\n", now + graceMs) .. infoOf(holder, socket))
  if redis.call("PTTL", left) < graceMs then redis.call("PEXPIRE", left, graceMs) end
end

-- Removes some claims of one ended lease, few enough not to stall Redis. Returns whether there was such a lease.
local CLAIMS_PER_SWEEP = 500
local function sweep()
  -- A lease that was given up has the end 0.
  local holder, endedAt = unpack(redis.call("ZRANGEBYSCORE", leases, "-inf", now, "WITHSCORES", "LIMIT", 0, 1))
  if not holder then return false end
  redis.call("HDEL", sequences, holder)
  local claims = redis.call("SPOP", prefix .. "holder:" .. holder, CLAIMS_PER_SWEEP)
  -- The users of one that has run out get no grace: they have had the whole lease in which to come back.
  for _, claim in ipairs(claims) do remove(holder, claim, endedAt == "0" and 0) end
  if #claims < CLAIMS_PER_SWEEP then
    redis.call("ZREM", leases, holder)
    redis.call("UNLINK", prefix .. "info:" .. holder)
  end
  return true
end
`;

/**
 * Renews a lease and applies changes. ARGV: holder, sequence number, lease in ms, the grace in ms of a socket that is
 * expected back, then claims. A claim is `room \n user \n socket`, or `socket \n info`. Before it stands + to add it,
 * - to remove it, or ~ to remove it with that grace.
 *
 * A write that is sent again changes nothing. Any other break in the sequence returns 0: the lease was swept, or Redis
 * came back empty or from a snapshot.
 */
export const WRITE = String.raw`${SHARED}
local holder, sequence = ARGV[2], tonumber(ARGV[3])
local last = tonumber(redis.call("HGET", sequences, holder) or 0)
if sequence ~= last and sequence ~= last + 1 then return 0 end
redis.call("ZADD", leases, now + ARGV[4], holder)
if sequence == last then return 1 end
redis.call("HSET", sequences, holder, sequence)
local infos = prefix .. "info:" .. holder
for i = 6, #ARGV do
  local sign, claim = string.sub(ARGV[i], 1, 1), string.sub(ARGV[i], 2)
  local isAdded = sign == "+"
  if string.sub(claim, 1, 1) == "[" then
    if isAdded then add(holder, claim) else remove(holder, claim, sign == "~" and tonumber(ARGV[5]) or 0) end
  else
    local socket, info = string.match(claim, "^([^\n]*)\n(.*)$")
    if isAdded then
      redis.call("HSET", infos, socket, info)
    elseif infoOf(holder, socket) == info then
      redis.call("HDEL", infos, socket)
    end
  end
end
return 1
`;

/** Ends the leases of the holders in ARGV, if any, and sweeps once. Returns 1 while more may be left to sweep. */
export const SWEEP = String.raw`${SHARED}
for i = 2, #ARGV do redis.call("ZADD", leases, "XX", 0, ARGV[i]) end
return sweep() and 1 or 0
`;

/** ARGV: room. Returns nil when it had to sweep first, and must be run again. */
export const COUNT = String.raw`${SHARED}
if sweep() then return nil end
local function count(what) return tonumber(redis.call("HGET", prefix .. what, ARGV[2]) or 0) end
return { count("sockets"), count("users") }
`;

/** ARGV: room, `users` or `sockets`, the item to start after, a limit. Returns nil as `COUNT` does. */
export const LIST = String.raw`${SHARED}
if sweep() then return nil end
local usersOnly, after, items = ARGV[3] == "users", ARGV[4], {}
while #items < tonumber(ARGV[5]) do
  local member = redis.call("ZRANGEBYLEX", prefix .. "room:" .. ARGV[2], "[" .. after .. "\v", "+", "LIMIT", 0, 1)[1]
  if not member then break end
  local user, socket = split(member)
  if usersOnly and user == "null" then break end
  after = usersOnly and user or user .. "\n" .. socket
  items[#items + 1] = after
end
return items
`;
