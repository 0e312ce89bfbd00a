import { connect } from "amqplib";
import { Redis } from "ioredis";
import { spawnSync } from "node:child_process";
import shipped from "../../deploy/versions.json";
import { findBinary } from "../../src/stack/binaries";
import { amqpUrl, redisUrl, uniqueExchange } from "../support/services";

test("scripts/with-shipped.mjs gives the tests the shipped Node, Redis and NGINX, and RabbitMQ of that major version", async () => {
  const [broker, redis] = [await connect(amqpUrl()), new Redis(redisUrl())];
  const [brokerVersion, redisInfo] = [broker.connection.serverProperties.version, await redis.info("server")];
  await Promise.all([broker.close(), redis.quit()]);

  expect(process.versions.node.split(".")[0]).toBe(shipped.node);
  expect(brokerVersion.split(".")[0]).toBe(shipped.rabbitmq.split(".")[0]);
  expect(redisInfo).toContain(`redis_version:${shipped.redis}.`);
  expect(String(spawnSync(findBinary("nginx"), ["-v"]).stderr)).toContain(`nginx/${shipped.nginx}.`);
});

test("that broker refuses a queue that is neither durable nor exclusive, as the shipped one does", async () => {
  const broker = (await connect(amqpUrl())).on("error", () => undefined);
  const channel = (await broker.createChannel()).on("error", () => undefined);
  await expect(channel.assertQueue(uniqueExchange(), { durable: false })).rejects.toThrow();
  await broker.close().catch(() => undefined);
});
