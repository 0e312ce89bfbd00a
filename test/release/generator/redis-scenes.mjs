// What the release leaves in Redis, with the offsets and cursors that its clients hold.
import { once } from "node:events";
import { createServer } from "node:net";
import { pino } from "pino";
import msgpack from "socket.io-msgpack-parser";
import { readKeys } from "./redis-keys.mjs";
import { until } from "./stage.mjs";

/** One session, whose client's offset is from before nearly all of this. A resume must bring each `missed` event. */
export async function replay(stage, padding) {
  const { worker, client, redisUrl } = stage;
  const start = () => worker({ redisUrl }, { connectionStateRecovery: {} });
  const [first, second] = [await start(), await start()];
  const publisher = stage.publisher({ redisUrl });
  const news = publisher.to("acme/news");
  const socket = await client(first, { rooms: ["acme/news", "acme/old", "acme/muted", "acme/secret"] });
  const { id, _pid: pid } = socket;
  const held = first.io.sockets.sockets.get(id);
  held.data = { user: "ann", roles: ["editor"], padding };
  /** Waits for the client, so that the next join or leave comes after the event. */
  async function deliver(emitter, ...event) {
    const arrived = new Promise((resolve) => socket.once(event[0], resolve));
    await Promise.all([emitter.emit(...event), arrived]);
    await first.adapter.flushed();
  }

  await deliver(news, "seen", "from a publisher");
  await deliver(first.io.to("acme/news"), "seen", "from its worker");
  const offset = socket._lastOffset;

  await deliver(held, "missed", "private");
  await deliver(publisher.to("acme/secret"), "not meant", "revoked");
  await publisher.to("globex/late").emit("not meant", "before the join");
  await deliver(publisher.to("acme/old"), "missed", "before the leave");
  await Promise.all([held.leave("acme/old"), held.join("globex/late")]);
  await publisher.to("acme/old").emit("not meant", "after the leave");
  await deliver(publisher.to("globex/late"), "missed", "after the join");

  const resumed = await client(second, { pid, offset, without: "acme/secret" });
  await until(() => !socket.connected);
  resumed.io.engine.close();
  await until(() => second.io.sockets.sockets.size === 0);
  second.io.to("acme/news").emit("missed", "from a worker");
  await Promise.all([first.close(), second.close()]);

  await Promise.all([1, 2].map((n) => news.emit("missed", { n, text: "héllo" })));
  await news.emit("missed", Buffer.from([0, 247, 255]));
  await publisher.to(["acme/news", "globex/late"]).emit("missed", "two rooms");
  await publisher.emit("missed", "everyone");
  await publisher.to(id).emit("missed", "socket id");
  await news.except("acme/muted").emit("not meant", "except");
  await news.of("/admin").emit("not meant", "namespace");
  await news.volatile.emit("not meant", "volatile");
  await news.socketsLeave("globex/late");
  await publisher.to("globex/late").emit("not meant", "after the command");
  await news.emit("missed", "last");

  return { client: { id, pid, offset }, padding, redis: await readKeys(stage) };
}

/** The release stores a session with much data in another form than a small one. */
export const replayLarge = (stage) => replay(stage, "x".repeat(1100));

/** A client of `acme/news` that has lost its connection, and a worker that has not stopped. */
async function away({ worker, client, redisUrl }, options = {}) {
  const at = await worker({ redisUrl }, { connectionStateRecovery: {}, ...options });
  const socket = await client(at, { rooms: ["acme/news", "acme/old"] }, options);
  await until(() => socket._lastOffset?.includes("."));
  const saved = { id: socket.id, pid: socket._pid, offset: socket._lastOffset };
  socket.io.engine.close();
  await until(() => at.io.sockets.sockets.size === 0);
  return { at, saved };
}

/** Each kind of command that is logged, and events that show its effect. */
export async function commands(stage) {
  const { at, saved } = await away(stage);
  const publisher = stage.publisher({ redisUrl: stage.redisUrl });
  const news = publisher.in("acme/news");
  await news.socketsJoin("globex/joined");
  await publisher.to("globex/joined").emit("missed", "joined");
  await news.subscribe("acme/subscribed");
  await publisher.to("acme/subscribed").emit("missed", "subscribed");
  await news.unsubscribe("acme/old");
  await publisher.to("acme/old").emit("not meant", "unsubscribed");
  await news.disconnectSockets();
  await at.close();
  return { client: saved, redis: await readKeys(stage) };
}

export async function customParser(stage) {
  const { at, saved } = await away(stage, { parser: msgpack });
  const publisher = stage.publisher({ redisUrl: stage.redisUrl, parser: msgpack });
  await publisher.to("acme/news").emit("missed", new Date(86_400_000));
  await at.close();
  return { client: saved, redis: await readKeys(stage) };
}

/** An event that its publisher could not log, which leaves a hole that no resume may cross. */
export async function hole(stage) {
  const { at, saved } = await away(stage);
  const brokenRedis = createServer((socket) => socket.destroy());
  await once(brokenRedis.listen(0, "127.0.0.1"), "listening");
  stage.defer(() => brokenRedis.close());
  const publisher = stage.publisher({ redisUrl: `redis://127.0.0.1:${brokenRedis.address().port}` });
  await publisher.to("acme/news").emit("unlogged");
  await until(async () => Object.keys((await readKeys(stage)).keys).some((name) => name.endsWith(":holes")));
  await at.close();
  return { client: saved, redis: await readKeys(stage) };
}

export async function history(stage) {
  const { library, redisUrl, exchange } = stage;
  const { keep } = stage.publisher({ redisUrl });
  await keep.to("acme/news").emit("message", { text: "héllo 🐇" }, 2);
  await keep.to(["acme/news", "globex/café"]).emit("message", "two rooms");
  await keep.to("acme/news").emit("bare");
  await keep.of("/admin").to("acme/news").emit("message", "namespace");
  const store = library.createHistory({ redisUrl, exchange });
  stage.defer(() => store.close());
  const { events } = await store.read("acme/news");
  const { cursor } = await store.read("acme/news", { limit: 1 });
  return { events, cursor, redis: await readKeys(stage) };
}

export async function presence(stage) {
  const { library, redisUrl } = stage;
  const worker = await stage.worker({ redisUrl, replay: false });
  const userOf = (socket) => socket.handshake.auth.user;
  const infoOf = (socket) => ({ name: userOf(socket) });
  const rooms = library.attachRooms(worker.io, { allows: () => true, userOf, infoOf, leaseMs: 600_000 });
  const present = rooms.presence;
  stage.defer(() => rooms.close());
  const ids = {};
  for (const [name, user] of [["ann1", "ann"], ["ann2", "ann"], ["bob", 'bob "é"'], ["nobody"]]) {
    ids[name] = (await stage.client(worker, { user, rooms: ["acme/news"] })).id;
  }
  const { cursor } = await present.users("acme/news", { limit: 1 });
  return { ids, cursor, redis: await readKeys(stage) };
}

export async function revocation(stage) {
  const { library, redisUrl, exchange } = stage;
  const revocations = library.createRevocations({ redisUrl, exchange });
  stage.defer(() => revocations.close());
  await revocations.revoke({ tenant: "acme", sub: "ann" });
  return { redis: await readKeys(stage) };
}

/** The broker refuses a second declaration that differs from the first, so the durable ones are stored state too. */
export async function gateway(stage) {
  const { load, url, redisUrl, exchange, channel, defer } = stage;
  const declared = {};
  const channels = Object.getPrototypeOf(channel);
  for (const method of ["assertQueue", "assertExchange"]) {
    const original = channels[method];
    defer(() => (channels[method] = original));
    channels[method] = function (name, ...args) {
      if (args.at(-1)?.durable) declared[name.slice(exchange.length)] = { method, args };
      return original.call(this, name, ...args);
    };
  }
  defer(() => Promise.all([".ingest", ".ingest.dead"].map((name) => channel.deleteQueue(exchange + name))));
  defer(() => channel.deleteExchange(`${exchange}.inbound`));

  const logger = pino({ level: "silent" });
  const env = {
    AMQP_URL: url,
    REDIS_URL: redisUrl,
    AMQP_EXCHANGE: exchange,
    JWT_SECRET: "a-secret-for-tests-of-32-bytes-or-more",
  };
  const gatewaySettings = load("src/gateway/settings").readGatewaySettings({
    ...env,
    API_KEY: "key",
    GATEWAY_PORT: "0",
  });
  const { port, close } = await load("src/gateway/gateway").startGateway(gatewaySettings, { logger });
  defer(close);
  const workerSettings = load("src/server/settings").readWorkerSettings({ ...env, PORT: "0", INBOUND_EVENTS: "chat" });
  const worker = await load("src/server/server").startServer(workerSettings, { logger });
  defer(() => worker.stop());
  await until(() => Object.keys(declared).length === 4);

  const request = { key: "order-1", body: '{"rooms":["acme"],"event":"message","data":"once"}' };
  const headers = { authorization: "Bearer key", "idempotency-key": request.key };
  const response = await fetch(`http://127.0.0.1:${port}/v1/publish`, { method: "POST", headers, body: request.body });
  if (!response.ok) throw new Error(await response.text());
  const { takenAt, keys } = await readKeys(stage);
  const records = Object.entries(keys).filter(([name]) => name.includes("idempotency"));
  return { declared, request, redis: { takenAt, keys: Object.fromEntries(records) } };
}
