// The release's workers and publishers, with stock clients, on an exchange of their own.
import { Cluster, Redis } from "ioredis";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { createRequire } from "node:module";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { Server } from "socket.io";
import { io as connectClient } from "socket.io-client";

const DEADLINE_MS = 30_000;

export async function until(predicate) {
  for (const deadline = Date.now() + DEADLINE_MS; Date.now() < deadline; await sleep(10)) {
    const result = await predicate();
    if (result) return result;
  }
  throw new Error(`Waited in vain for ${predicate}`);
}

/** Runs `scene`, and then closes all that it has opened. */
export async function onStage({ release, url, redisUrl }, scene) {
  const require = createRequire(join(release, "package.json"));
  const load = (path) => require(join(release, "dist", path));
  const library = load("adapters");
  const exchange = `sample-${randomBytes(6).toString("hex")}`;
  const connection = await require("amqplib").connect(url);
  const { nodes } = load("adapters/redis/address").parseRedisUrl(redisUrl);
  const redis = nodes ? new Cluster(nodes) : new Redis(redisUrl);
  await redis.ping();
  const cleanups = [() => connection.close(), () => redis.disconnect()];
  const defer = (cleanup) => void cleanups.push(cleanup);

  const channel = await connection.createChannel();
  defer(() => channel.deleteExchange(exchange));

  async function worker(options = {}, serverOptions = {}) {
    const adapter = library.createAdapter({ url, exchange, ...options });
    // The default is the name of the machine.
    adapter.describe({ name: "worker-1" });
    const http = createServer();
    const io = new Server(http, { adapter, ...serverOptions });
    io.use(async (socket, next) => {
      const { rooms = [], without } = socket.handshake.auth;
      await (without ? socket.leave(without) : socket.join(rooms));
      next();
    });
    const close = () => (setImmediate(() => http.closeAllConnections()), io.close());
    defer(close);
    await Promise.all([once(http.listen(0, "127.0.0.1"), "listening"), adapter.ready()]);
    return { io, adapter, close, url: `http://127.0.0.1:${http.address().port}` };
  }

  function publisher(options = {}) {
    const made = library.createPublisher({ url, exchange, ...options });
    defer(() => made.close());
    return made;
  }

  async function client(at, auth, options = {}) {
    const socket = connectClient(at.url, {
      forceNew: true,
      reconnection: false,
      transports: ["websocket"],
      auth,
      ...options,
    });
    defer(() => socket.close());
    await until(() => socket.connected);
    return socket;
  }

  try {
    const parts = { worker, publisher, client };
    return await scene({ ...parts, release, url, redisUrl, exchange, library, load, redis, channel, defer });
  } finally {
    for (const cleanup of cleanups.reverse()) await cleanup();
  }
}
