import { setTimeout as sleep } from "node:timers/promises";
import { ignore, within } from "../base/promises";
import { RedisConnection, type RedisOptions } from "../redis/connection";
import { LEASE_MS } from "./feed";

/** A follower that hears nothing still reads this often, which renews its lease with time to spare. */
const QUIET_MS = LEASE_MS * 0.4;
const LATE_MS = 500;
/** While the bell does not work, a follower reads at this interval. */
const POLL_MS = 250;

/** Wakes a follower when the feed has a new entry. It has a connection of its own, since waiting blocks one. */
export class FeedBell {
  readonly #redis: RedisConnection;

  constructor(
    options: RedisOptions,
    private readonly key: string,
  ) {
    // The follower's other connection logs the same outages.
    this.#redis = new RedisConnection({ ...options, logger: undefined }, { name: "revocations" });
  }

  /** Resolves when there may be an entry after `position`, or it is time to renew the lease. Never rejects. */
  async rung(position: number): Promise<void> {
    const { client, up } = this.#redis;
    // Not through `call`, which takes a second without an answer for an outage.
    const waiting = up && client.xread("COUNT", 1, "BLOCK", QUIET_MS, "STREAMS", this.key, position);
    if (waiting && (await within(QUIET_MS + LATE_MS, waiting, { ref: false }))) return;
    // A `call` has a silent connection replaced.
    if (up) this.#redis.call((same) => same.exists(this.key)).catch(ignore);
    await sleep(POLL_MS, undefined, { ref: false });
  }

  close(): Promise<void> {
    return this.#redis.close();
  }
}
