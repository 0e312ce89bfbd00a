import type { OptionNames } from "../base/own-options";
import type { RedisOptions } from "./connection";

export const REDIS_OPTIONS: OptionNames<RedisOptions> = {
  redisUrl: true,
  redisTls: true,
  exchange: true,
  logger: true,
};
