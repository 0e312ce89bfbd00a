import { once } from "node:events";
import { createServer } from "node:http";
import { createAdapter as createRedisAdapter } from "@socket.io/redis-adapter";
import { Redis } from "ioredis";
import { Registry } from "prom-client";
import { Server } from "socket.io";
import { ClusterAdapterWithHeartbeat } from "socket.io-adapter";
import { attachWorker, createAdapter } from "../../adapters";
import { useCluster } from "../support/cluster";
import { amqpUrl, redisUrl } from "../support/services";
import { nextEvent, until } from "../support/wait";

const cluster = useCluster();

function warren(options = {}) {
  const adapter = createAdapter({ url: amqpUrl(), exchange: cluster().exchange, ...options });
  cluster().defer(() => adapter.close());
  return adapter;
}

/** The Redis adapter does not wait for its subscriptions. A ping on the same connection is answered after them. */
let subscribers: Redis[];
beforeEach(() => void (subscribers = []));
const subscribed = () => Promise.all(subscribers.map((subscriber) => subscriber.ping()));

function redis() {
  const [publisher, subscriber] = [new Redis(redisUrl()), new Redis(redisUrl())];
  subscribers.push(subscriber);
  cluster().defer(() => Promise.all([publisher.quit(), subscriber.quit()]));
  return createRedisAdapter(publisher, subscriber, { key: cluster().exchange });
}

/** A server with one client, which is in the room `lobby`. */
async function serve(adapter: any) {
  const http = createServer();
  const io = new Server(http, { adapter });
  io.use(async (socket, next) => (await socket.join("lobby"), next()));
  cluster().defer(() => io.close());
  await Promise.all([once(http.listen(0, "127.0.0.1"), "listening"), adapter.ready?.()]);
  await subscribed();
  return { io, client: await cluster().client({ url: `http://127.0.0.1:${(http.address() as any).port}` }) };
}

test.each([
  ["the Redis adapter", redis],
  ["Warren", warren],
])("with %s, an emit or a command of one server reaches the clients of all that share the adapter", async (_, make) => {
  const shared = make();
  const servers = [await serve(shared), await serve(shared), await serve(make())];
  for (const [index, { io }] of servers.entries()) {
    io.to("lobby").emit("from", index);
    await Promise.all(servers.map(({ client }) => client.received(index + 1)));
  }
  servers[0].io.in("lobby").disconnectSockets();
  await until(() => servers.every(({ client }) => client.socket.disconnected));
  for (const { client } of servers) expect(client.values()).toEqual([0, 1, 2]);
});

describe("two servers of one adapter", () => {
  async function servePair(options = {}) {
    const adapter = warren(options);
    const [one, two] = [await serve(adapter), await serve(adapter)];
    await until(() => adapter.peers().length === 1);
    return { adapter, one, two };
  }

  test("answer each other's requests, under names of their own", async () => {
    const { adapter, one, two } = await servePair();
    two.io.on("ping", (reply) => reply("pong"));
    expect(await one.io.serverSideEmitWithAck("ping")).toEqual(["pong"]);
    expect(await two.io.in("lobby").fetchSockets()).toHaveLength(2);
    expect(adapter.peers()[0].name).toBe(`${adapter.report().name}-2`);
  });

  test("close one by one, and the adapter takes another server until it is closed itself", async () => {
    const { adapter, one, two } = await servePair();
    await one.io.close();
    expect(adapter.status()).toEqual({ state: "ready" });
    await cluster().publisher().to("lobby").emit("still", 1);
    await two.client.received(1);

    await two.io.close();
    expect(adapter.status()).toEqual({ state: "closed" });
    await serve(adapter);
    expect(adapter.status()).toEqual({ state: "ready" });
    await adapter.close();
    expect(adapter.status()).toEqual({ state: "closed" });
    expect(() => new Server({ adapter })).toThrow(expect.objectContaining({ code: "CLOSED" }));
  });

  test("are both covered by durably", async () => {
    const { adapter, one, two } = await servePair({ redisUrl: redisUrl() });
    for (const { io } of [one, two]) {
      expect(await adapter.durably(() => io.to("lobby").emit("e"))).toEqual({ logged: true });
      adapter.on("dropped", () => undefined);
      await expect(adapter.durably(() => io.emit("e", 1n))).rejects.toMatchObject({ code: "INVALID_PAYLOAD" });
    }
    expect(await adapter.durably(() => undefined)).toEqual({ logged: false });
    await expect(adapter.durably(async () => undefined)).rejects.toMatchObject({ code: "INVALID_OPTION" });
  });

  test("tell a listener that was added before the second, until it is removed", async () => {
    const adapter = warren();
    const heard = jest.fn();
    adapter.on("dropped", heard).on("dropped", () => undefined);
    await serve(adapter);
    const { io } = await serve(adapter);
    io.emit("e", 1n);
    adapter.off("dropped", heard);
    io.emit("e", 1n);
    (await serve(adapter)).io.emit("e", 1n);
    expect(heard).toHaveBeenCalledTimes(1);
  });

  test("add up in one registry", async () => {
    const registry = new Registry();
    const { one, two } = await servePair({ registry });
    const sum = async (name: string) =>
      (await registry.getSingleMetric(name)!.get()).values.reduce((total, { value }) => total + value, 0);
    const writes = await sum("warren_socket_writes_total");
    one.io.to("lobby").emit("e");
    await Promise.all([one.client.received(1), two.client.received(1)]);
    expect([await sum("warren_sockets"), await sum("warren_socket_writes_total")]).toEqual([2, writes + 2]);
  });

  test("are named and drained apart", async () => {
    const { adapter, one, two } = await servePair();
    const [first, second] = [attachWorker(one.io, { name: "one" }), attachWorker(two.io, { name: "two" })];
    await Promise.all([second.drain(), nextEvent(two.client.socket, "disconnect")]);
    await until(() => adapter.peers().some(({ name, state }) => name === "two" && state === "draining"));
    expect([adapter.report(), first.isReady()]).toMatchObject([{ name: "one", state: "ready" }, true]);
  });
});

/** Makes adapters that know each other by heartbeats, as those for Postgres, MongoDB and node:cluster do. */
function byHeartbeat() {
  const all: ClusterAdapterWithHeartbeat[] = [];
  class InProcess extends ClusterAdapterWithHeartbeat {
    constructor(namespace) {
      super(namespace, { heartbeatInterval: 200 });
      all.push(this);
    }
    async doPublish(message) {
      for (const adapter of all) setImmediate(() => adapter.onMessage(message));
      return "";
    }
    async doPublishResponse(_, response) {
      await this.doPublish(response);
    }
  }
  return () => InProcess;
}

describe.each([
  ["the Redis adapter, which counts their connection", () => redis],
  ["an adapter that counts each", byHeartbeat],
])("two servers that move together from %s,", (_, prepare) => {
  test.each(["old", "warren"])("get each event once with sendVia %s", async (sendVia) => {
    const old = prepare();
    const [shared, other] = [warren({ migrateFrom: old(), sendVia }), warren({ migrateFrom: old(), sendVia: "old" })];
    const servers = [await serve(shared), await serve(shared), await serve(other)];
    await until(() => [shared, other].every((adapter) => adapter.report().migration!.oldOnlyServers === 0));
    for (const [index, { io }] of servers.entries()) {
      io.to("lobby").emit("from", index);
      await Promise.all(servers.map(({ client }) => client.received(index + 1)));
    }
    servers[0].io.in("lobby").disconnectSockets();
    await until(() => servers.every(({ client }) => client.socket.disconnected));
    for (const { client } of servers) expect(client.values()).toEqual([0, 1, 2]);
  });

  test("do not hide a server that is on the old adapter alone", async () => {
    const old = prepare();
    const shared = warren({ migrateFrom: old() });
    const [, , behind] = [await serve(shared), await serve(shared), await serve(old())];
    const counts = () => [shared.report(), ...shared.peers()].map(({ migration }) => migration!.oldOnlyServers);
    await until(() => counts().join() === "1,1", "both to count the one that is behind");
    await behind.io.close();
    await until(() => counts().join() === "0,0", "both to see it go");
  });
});
