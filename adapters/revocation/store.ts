import { Cluster, type Redis } from "ioredis";
import type { RedisConnection } from "../redis/connection";

export const DEFAULT_REVOCATION_TTL_SECONDS = 30 * 24 * 60 * 60;

export interface TokenOwner {
  tenant: string;
  sub: string;
}

export interface Revocation {
  /** The owner, as `nameOf` writes it. */
  name: string;
  /** Tokens that were issued until this time are refused. */
  atMs: number;
  /** How much longer it is kept. */
  ttlMs: number;
}

/** How many keys Redis looks at in one step of a scan, during which it does nothing else. */
const SCAN_STEP_KEYS = 500;
/** What `PTTL` says of a key that was copied without its expiry. */
const NO_EXPIRY = -1;

/** A revocation is never moved back by a slower clock, nor cut short by a smaller time to live. */
const WRITE = `
local before = tonumber(redis.call("GET", KEYS[1]) or 0)
local ttl = math.max(tonumber(ARGV[2]), redis.call("PTTL", KEYS[1]))
redis.call("SET", KEYS[1], math.max(tonumber(ARGV[1]), before), "PX", ttl)
return before
`;

export const nameOf = ({ tenant, sub }: TokenOwner): string => JSON.stringify([String(tenant), String(sub)]);

/** The revocations in Redis: a key for each user, which holds the time and expires by itself. */
export class RevocationStore {
  readonly #prefix: string;

  constructor(private readonly redis: RedisConnection) {
    this.#prefix = `${redis.prefix}revocations:`;
  }

  /** Resolves with whether Redis lacked it. */
  async write({ name, atMs, ttlMs }: Revocation): Promise<boolean> {
    const before = await this.redis.call((client) => client.eval(WRITE, 1, this.#prefix + name, atMs, ttlMs));
    return Number(before) < atMs;
  }

  /** When the user was last revoked, if at all. */
  async read(name: string): Promise<number | undefined> {
    const atMs = await this.redis.call((client) => client.get(this.#prefix + name));
    return atMs === null ? undefined : Number(atMs);
  }

  /** Yields every revocation that is there throughout, as a page for each step through Redis's keys. */
  async *scan(): AsyncGenerator<Revocation[]> {
    const { client } = this.redis;
    // ioredis puts a URL's `keyPrefix` before keys, but not before a pattern.
    const start = (client.options.keyPrefix ?? "") + this.#prefix;
    const pattern = `${start.replace(/[*?[\]\\]/g, "\\$&")}*`;
    const servers: Redis[] = client instanceof Cluster ? client.nodes("master") : [client];
    if (servers.length === 0) throw this.redis.unavailable();
    for (const server of servers) {
      let cursor = "0";
      do {
        const [next, keys] = await this.redis.call(() =>
          server.scan(cursor, "MATCH", pattern, "COUNT", SCAN_STEP_KEYS),
        );
        yield await this.#readAll(keys.map((key) => key.slice(start.length)));
        cursor = next;
      } while (cursor !== "0");
    }
  }

  async #readAll(names: string[]): Promise<Revocation[]> {
    const found = await this.redis.call((client) => {
      const read = async (name: string): Promise<Revocation[]> => {
        const [atMs, ttlMs] = await Promise.all([client.get(this.#prefix + name), client.pttl(this.#prefix + name)]);
        if (atMs === null) return [];
        return [
          { name, atMs: Number(atMs), ttlMs: ttlMs === NO_EXPIRY ? DEFAULT_REVOCATION_TTL_SECONDS * 1000 : ttlMs },
        ];
      };
      return Promise.all(names.map(read));
    });
    return found.flat();
  }
}
