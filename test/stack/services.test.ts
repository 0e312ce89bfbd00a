import { connect } from "amqplib";
import { Redis } from "ioredis";
import { createServer } from "node:net";
import { freePort, startRedis } from "../../src/stack";
import { startRelay } from "../support/relay";
import { amqpUrl, uniqueExchange } from "../support/services";
import { nextEvent } from "../support/wait";

test("Redis restarts from its last snapshot, or empty", async () => {
  const server = await startRedis();
  const redis = new Redis(server.url).on("error", () => {});
  try {
    await redis.set("n", 1);
    await redis.save();
    await redis.set("n", 2);
    await server.restart({ keepSnapshot: true });
    expect(await redis.get("n")).toBe("1");
    await server.restart();
    expect(await redis.get("n")).toBeNull();
  } finally {
    redis.disconnect();
    await server.stop();
  }
});

test("a port that is in use is refused, not adopted", async () => {
  const port = await freePort();
  const other = createServer().listen(port, "127.0.0.1");
  await expect(startRedis({ port })).rejects.toThrow(`Port ${port}, wanted for Redis, is in use`);
  other.close();
});

test("a service that fails to start is reported in its own words", async () => {
  await expect(startRedis({ args: ["--no-such-setting", "1"] })).rejects.toThrow(
    /Redis ended with code 1:[^]*no-such-setting/,
  );
});

test("the relay can drop a client while the broker believes it connected", async () => {
  const relay = await startRelay(amqpUrl());
  const [relayed, direct] = await Promise.all([connect(relay.url), connect(amqpUrl())]);
  const queue = uniqueExchange();
  await (await relayed.createChannel()).assertQueue(queue, { exclusive: true });
  relayed.on("error", () => {});
  relay.cutClientSide();
  await nextEvent(relayed, "close");

  const channel = (await direct.createChannel()).on("error", () => {});
  await expect(channel.checkQueue(queue)).rejects.toThrow("RESOURCE_LOCKED");
  await Promise.all([relay.close(), direct.close()]);
});
