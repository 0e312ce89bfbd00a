import { randomUUID } from "node:crypto";
import { ReplyError, type Redis } from "ioredis";

/** Two shards pass for one only if all these keys lie on the script's, once in 65,536 times. */
const PROBE_KEYS = 16;
const PROBE_KEY_TTL_MS = 60_000;
/** How long a refusal, or a check that showed nothing, stands. */
const CHECK_AGAIN_MS = 5000;

/**
 * Each returns 1 or 0. They are scripts so that no proxy sends one to a replica. They use `pcall`, since a replica's
 * READONLY would make the client reconnect, and so check again without end.
 */
const PUT = `return redis.pcall("SET", KEYS[1], "", "PX", ${PROBE_KEY_TTL_MS}).ok and 1 or 0`;
const REMOVE_UNDECLARED = `
for _, key in ipairs(ARGV) do
  if type(redis.pcall("UNLINK", key)) ~= "number" then return 0 end
end
return 1`;
const REMOVE_IF_LEFT = `return redis.pcall("UNLINK", KEYS[1]) == 1 and 1 or 0`;

export const SHARDED_PROXY =
  "it is a proxy in front of several shards, where a script does not find its keys. " +
  "Use a database of one shard, or turn on its Redis Cluster API and start the URL with redis+cluster://";

/**
 * Refuses a `redis://` address that has several shards behind it. The one partition's keys have no hash tag, so a proxy
 * would spread them over its shards, and run a script on any, with no error.
 *
 * The check goes by what happens to keys. `INFO` may be denied, and a proxy may say CROSSSLOT with only one shard.
 */
export class ShardCheck {
  #latest: { result: Promise<void>; at: number } | undefined;
  /** Whether a script has been seen to reach every key, on the present connection. */
  hasPassed = false;

  constructor(
    private readonly client: Redis,
    private readonly prefix: string,
    private readonly refused: (error: Error) => void,
  ) {
    client.on("close", () => {
      this.hasPassed = false;
      this.#latest = undefined;
    });
  }

  /** Rejects if there are several shards. A server that takes no writes cannot be checked, and is let through for now. */
  run(): Promise<void> {
    const at = performance.now();
    if (!this.#latest || at - this.#latest.at > CHECK_AGAIN_MS) this.#latest = { result: this.#probe(), at };
    return this.#latest.result;
  }

  async #probe(): Promise<void> {
    const { client } = this;
    const stem = `${this.prefix}probe:${randomUUID()}:`;
    const keys = Array.from({ length: PROBE_KEYS }, (_, index) => stem + index);
    const replies = await Promise.all([
      Promise.all(keys.map((key) => client.eval(PUT, 1, key))),
      client.eval(REMOVE_UNDECLARED, 0, ...keys),
      Promise.all(keys.map((key) => client.eval(REMOVE_IF_LEFT, 1, key))),
    ]).catch((error: unknown) => {
      // What the server has against these commands, it will say to the caller's own too.
      if (!(error instanceof ReplyError)) throw error;
    });
    if (!replies) return;
    const [written, hasRemoved, left] = replies;
    if (!hasRemoved) return;
    if (left.includes(1)) {
      const error = new Error(SHARDED_PROXY);
      this.refused(error);
      throw error;
    }
    this.hasPassed = !written.includes(0);
  }
}
