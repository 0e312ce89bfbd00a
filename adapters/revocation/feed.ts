import { setTimeout as sleep } from "node:timers/promises";
import type { RedisConnection } from "../redis/connection";
import type { Revocation } from "./store";

/** How long the feed waits for a follower that has fallen silent, and so how long that follower may trust its copy. */
export const LEASE_MS = 5000;
const PAGE_ENTRIES = 500;
const LONGEST_POLL_MS = 100;

/** A position is Redis's time in microseconds, so that it goes on rising after Redis has lost its data. */
const PRELUDE = `
local entries, leases, positions = KEYS[1], KEYS[2], KEYS[3]
local time = redis.call("TIME")
local now, lease = time[1] * 1e6 + time[2], ${LEASE_MS} * 1000
local function digits(number) return string.format("%.0f", number) end
local function positionOf(entry) return entry and tonumber(string.match(entry[1], "%d+")) or 0 end
local function head() return positionOf(redis.call("XREVRANGE", entries, "+", "-", "COUNT", 1)[1]) end
local function slowest() return tonumber(redis.call("ZRANGE", positions, 0, 0, "WITHSCORES")[2]) end
local function remove(follower)
  redis.call("ZREM", leases, follower)
  redis.call("ZREM", positions, follower)
end
local function renew(follower, position)
  redis.call("ZADD", leases, digits(now + lease), follower)
  redis.call("ZADD", positions, digits(position), follower)
  redis.call("XTRIM", entries, "MINID", digits(slowest()))
  for _, key in ipairs(KEYS) do redis.call("PEXPIRE", key, ${LEASE_MS}) end
end
for _, follower in ipairs(redis.call("ZRANGEBYSCORE", leases, "-inf", digits(now))) do remove(follower) end
`;

const APPEND = `${PRELUDE}
if not slowest() then return 0 end
local position = math.max(now, head() + 1)
redis.call("XADD", entries, digits(position) .. "-0", "name", ARGV[1], "atMs", ARGV[2], "ttlMs", ARGV[3])
redis.call("PEXPIRE", entries, ${LEASE_MS})
return position
`;

const IS_HEARD = `${PRELUDE}
return (slowest() or math.huge) >= tonumber(ARGV[1]) and 1 or 0
`;

const JOIN = `${PRELUDE}
local position = head()
renew(ARGV[1], position)
return position
`;

/** A follower that is a whole lease behind gets no new one, which bounds the feed and the wait for that follower. */
const READ = `${PRELUDE}
if not redis.call("ZSCORE", leases, ARGV[1]) then return nil end
local unread = redis.call("XRANGE", entries, ARGV[2] .. "-1", "+", "COUNT", ${PAGE_ENTRIES})
if unread[1] and positionOf(unread[1]) < now - lease then return nil end
renew(ARGV[1], tonumber(ARGV[2]))
return unread
`;

const LEAVE = `${PRELUDE}
remove(ARGV[1])
`;

type Entry = [id: string, fields: ["name", string, "atMs", string, "ttlMs", string]];

/**
 * Brings new revocations to the processes that keep a copy of them: its followers. Each holds a lease, which it renews
 * by reading. An entry stays until every follower has read it or lost its lease, so one that keeps its lease misses none.
 */
export class RevocationFeed {
  /** The stream of entries, on which a follower can block. */
  readonly key: string;
  readonly #keys: string[];

  constructor(private readonly redis: RedisConnection) {
    const prefix = `${redis.prefix}{revocation-feed}:`;
    this.key = `${prefix}entries`;
    this.#keys = [this.key, `${prefix}leases`, `${prefix}positions`];
  }

  /** Resolves with the entry's position. The store must have the revocation first, for followers that join later. */
  append({ name, atMs, ttlMs }: Revocation): Promise<number> {
    return this.#run(APPEND, name, atMs, ttlMs);
  }

  /** Resolves once every follower has the entry at this position, or has lost its lease. */
  async heard(position: number): Promise<void> {
    const deadline = performance.now() + 2 * LEASE_MS;
    for (let pauseMs = 1; !(await this.#run(IS_HEARD, position)); pauseMs = Math.min(2 * pauseMs, LONGEST_POLL_MS)) {
      if (performance.now() > deadline)
        throw this.redis.unavailable("it lost the revocation on its way to the workers");
      await sleep(pauseMs);
    }
  }

  /** Gives the follower a lease, and resolves with the position after which it will miss nothing. */
  join(follower: string): Promise<number> {
    return this.#run(JOIN, follower);
  }

  /** Confirms all up to `position`, renews the lease and gives the next entries. Gives nothing if the lease was lost. */
  async read(follower: string, position: number): Promise<(Revocation & { position: number })[] | undefined> {
    const entries = await this.#run<Entry[] | null>(READ, follower, position);
    return entries?.map(([id, [, name, , atMs, , ttlMs]]) => ({
      position: parseInt(id),
      name,
      atMs: Number(atMs),
      ttlMs: Number(ttlMs),
    }));
  }

  leave(follower: string): Promise<void> {
    return this.#run(LEAVE, follower);
  }

  #run<Reply>(lua: string, ...args: (string | number)[]): Promise<Reply> {
    return this.redis.call((client) => client.eval(lua, this.#keys.length, ...this.#keys, ...args) as Promise<Reply>);
  }
}
