import type { Redis } from "ioredis";
import { once } from "node:events";
import { messageOf, WarrenError } from "../base/errors";
import { type Logger, SILENT } from "../base/logger";
import { checkUrl } from "../base/option-checks";
import { within } from "../base/promises";
import { COMMAND_TIMEOUT_MS, connectRedis, keyPrefix } from "./connection";

export interface StoreOptions {
  redisUrl: string;
  /** The cluster's exchange, which keeps its keys apart from another cluster's. Default `"warren"`. */
  exchange?: string;
  logger?: Logger;
}

/** One feature's connection to Redis and its share of the keys. Every failure is a prompt `REDIS_UNAVAILABLE`. */
export class RedisStore {
  readonly prefix: string;
  readonly #redis: Redis;
  /** Commands are not queued while there is no connection, so one made at start-up has to wait for the first. */
  readonly #started: Promise<unknown>;

  constructor(
    private readonly feature: string,
    { redisUrl, exchange = "warren", logger = SILENT }: StoreOptions,
  ) {
    this.prefix = `${keyPrefix(exchange)}${feature}:`;
    this.#redis = connectRedis(checkUrl("redisUrl", redisUrl, "redis"), logger);
    this.#started = within(COMMAND_TIMEOUT_MS, once(this.#redis, "ready"));
  }

  async ask<Reply>(command: (redis: Redis) => Promise<Reply>): Promise<Reply> {
    await this.#started;
    try {
      return await command(this.#redis);
    } catch (cause) {
      const reason = this.#redis.status === "ready" ? messageOf(cause) : "there is no connection";
      throw new WarrenError("REDIS_UNAVAILABLE", `Redis is unavailable for ${this.feature}: ${reason}`);
    }
  }

  close(): Promise<void> {
    this.#redis.disconnect();
    return Promise.resolve();
  }
}
