import { startRabbitMq } from "../../src/stack/rabbitmq";
import { startRedis } from "../../src/stack/redis";

export default async function startSharedServices(): Promise<void> {
  const [rabbitMq, redis] = await Promise.all([
    process.env.WARREN_TEST_AMQP_URL ? undefined : startRabbitMq(),
    process.env.WARREN_TEST_REDIS_URL ? undefined : startRedis(),
  ]);
  if (rabbitMq) process.env.WARREN_TEST_AMQP_URL = rabbitMq.url;
  if (redis) process.env.WARREN_TEST_REDIS_URL = redis.url;
  // Jest's way to hand something to the teardown.
  (globalThis as any).sharedServices = [rabbitMq, redis];
}
