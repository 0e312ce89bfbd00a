import { Redis } from "ioredis";
import { messageOf } from "../base/errors";
import type { Logger } from "../base/logger";

export const COMMAND_TIMEOUT_MS = 1000;
const CONNECT_TIMEOUT_MS = 3000;
/** A connection that has not answered for this long is replaced. */
const SILENCE_TIMEOUT_MS = 3000;
const LONGEST_RETRY_MS = 1000;

/** Every Redis key starts with this. The version is that of the keys' layout. */
export function keyPrefix(exchange: string): string {
  return `${exchange}:v1:`;
}

/**
 * A connection that fails fast and keeps reconnecting. A command is never queued while Redis is away and never sent
 * twice, so its caller learns within a second that it may not have run.
 */
export function connectRedis(url: string, logger: Logger): Redis {
  const redis = new Redis(url, {
    commandTimeout: COMMAND_TIMEOUT_MS,
    connectTimeout: CONNECT_TIMEOUT_MS,
    socketTimeout: SILENCE_TIMEOUT_MS,
    disconnectTimeout: 100,
    enableOfflineQueue: false,
    autoResendUnfulfilledCommands: false,
    maxRetriesPerRequest: 0,
    retryStrategy: (attempt) => Math.min(attempt * 100, LONGEST_RETRY_MS) * (0.5 + Math.random() / 2),
    // A primary that a failover has demoted.
    reconnectOnError: (error) => error.message.startsWith("READONLY"),
  });
  const { host } = new URL(url);
  let reported = false;
  redis.on("error", (error) => {
    if (!reported) logger.warn({ code: "REDIS_UNAVAILABLE" }, `Redis at ${host} is out of reach: ${messageOf(error)}`);
    reported = true;
  });
  redis.on("ready", () => {
    logger.info({ redis: host }, "Connected to Redis");
    reported = false;
  });
  return redis;
}
