import { messageOf } from "../../adapters/internal/pure";
import { RedisConnection, SHARDED_PROXY, type RedisOptions } from "../../adapters/internal/services";
import { SettingsError } from "../settings/environment";

/** Rejects if `REDIS_URL` leads to a Redis that can never work. An outage may pass, so it is no reason not to start. */
export async function checkRedis({ redisUrl, redisTls, exchange }: Partial<RedisOptions>): Promise<void> {
  if (redisUrl === undefined) return;
  const redis = new RedisConnection({ redisUrl, redisTls, exchange }, { name: "a check" });
  const doNothing = redis.script("return 0");
  try {
    await redis.call(() => doNothing(redis.partitions[0]!, []));
  } catch (error) {
    if (messageOf(error).includes(SHARDED_PROXY)) throw new SettingsError(`Check REDIS_URL: ${SHARDED_PROXY}`);
  } finally {
    await redis.close();
  }
}
