import { serverSide, useCluster, type TestClient } from "../support/cluster";
import { MigratingPool, OLD_ADAPTERS, untilCounted, type Stage, type StagedWorker } from "../support/migration";
import { nextEvent, until } from "../support/wait";

const cluster = useCluster();

const NEIGHBOURS: Stage[][] = [
  [1, 2],
  [2, 3],
  [3, 4],
];

/** A request takes its sender's way there and back, so a repeat of what was sent before it has had time to come. */
const roundTrip = (workers: StagedWorker[]) => Promise.all(workers.map(({ io }) => io.serverSideEmitWithAck("name")));

async function eventsOf(client: TestClient, count: number, workers: StagedWorker[]) {
  await client.received(count);
  await roundTrip(workers);
  return client.events.splice(0);
}

describe.each(OLD_ADAPTERS)("from the %s adapter", (kind) => {
  describe.each(NEIGHBOURS)("stages %d and %d", (...stages: Stage[]) => {
    let workers: StagedWorker[];
    let clients: TestClient[];
    /** Each worker, with the other one and that one's client. */
    const directions = () => [0, 1].map((at) => ({ ...workers[at], other: workers[1 - at], far: clients[1 - at] }));
    const ids = () => clients.map(({ socket }) => socket.id).sort();

    beforeEach(async () => {
      workers = await new MigratingPool(cluster(), kind).startAll(stages.slice(0, 2));
      clients = await Promise.all(workers.map((worker) => cluster().client(worker, ["room", worker.name])));
    });

    test("deliver each event once, to those whom it is for", async () => {
      for (const { io, name, far } of directions()) {
        const near = clients.find((client) => client !== far)!;
        io.local.emit("e", "local");
        io.emit("e", "everyone");
        io.to("room").emit("e", Buffer.from("binary"));
        io.to(["room", name]).emit("e", "two rooms");
        io.to("room").except(name).emit("e", "except");
        io.to(far.socket.id!).emit("e", "by id");
        const values = async (client: TestClient, count: number) =>
          (await eventsOf(client, count, workers)).map(([, value]) => String(value)).sort();
        expect(await values(far, 5)).toEqual(["binary", "by id", "everyone", "except", "two rooms"]);
        expect(await values(near, 4)).toEqual(["binary", "everyone", "local", "two rooms"]);
      }
      expect(workers.flatMap(({ warnings }) => warnings)).toEqual([]);
    });

    test("answer each request once", async () => {
      for (const { socket } of clients) socket.on("id", (answer) => answer(socket.id));
      for (const { io, other } of directions()) {
        const told: unknown[] = [];
        other.io.on("told", (value) => told.push(value));
        io.serverSideEmit("told", 1);
        expect(await io.serverSideEmitWithAck("name")).toEqual([other.name]);
        expect(told).toEqual([1]);
        expect((await io.to("room").timeout(5000).emitWithAck("id")).sort()).toEqual(ids());
        expect((await io.in("room").fetchSockets()).map(({ id }) => id).sort()).toEqual(ids());
        expect(await io.local.fetchSockets()).toHaveLength(1);
        expect(await io.sockets.adapter.serverCount()).toBe(2);
      }
      const rooms = new Set([...ids(), "room", ...workers.map(({ name }) => name)]);
      for (const { io } of workers.filter(({ stage }) => stage > 1)) {
        expect(await (io.sockets.adapter as any).allRooms()).toEqual(rooms);
      }
    });

    test("carry out each command once, and keep both adapters' rooms in step", async () => {
      for (const { io, other, far, name } of directions()) {
        const socket = serverSide(other, far);
        const [join, leave] = [jest.spyOn(socket, "join"), jest.spyOn(socket, "leave")];
        const room = `from-${name}`;
        const members = async () => (await Promise.all(workers.map(({ io }) => io.in(room).fetchSockets()))).flat();
        io.in(other.name).socketsJoin(room);
        await until(() => socket.rooms.has(room));
        await join.mock.results[0].value;
        expect((await members()).map(({ id }) => id)).toEqual([socket.id, socket.id]);
        io.in(room).socketsLeave(room);
        await until(() => !socket.rooms.has(room));
        expect(await members()).toEqual([]);
        expect([join.mock.calls.length, leave.mock.calls.length]).toEqual([1, 1]);
      }
      const [first, second] = directions().map(({ io, other, far }) => {
        io.in(other.name).disconnectSockets();
        return nextEvent(far.socket, "disconnect");
      });
      expect([await first, await second]).toEqual(["io server disconnect", "io server disconnect"]);
    });

    test("reach a fetched socket", async () => {
      for (const { io, other, far } of directions()) {
        const socket = Object.assign(serverSide(other, far), { data: { user: 7 } });
        const [remote] = await io.in(other.name).fetchSockets();
        expect(remote).toMatchObject({ id: socket.id, data: { user: 7 }, rooms: socket.rooms });
        remote.emit("e", "direct");
        expect(await eventsOf(far, 1, workers)).toEqual([["e", "direct"]]);
        far.socket.on("double", (value, answer) => answer(value * 2));
        expect(await remote.timeout(5000).emitWithAck("double", 21)).toBe(42);
        remote.join("extra");
        await until(() => socket.rooms.has("extra"));
        remote.leave("extra");
        await until(() => !socket.rooms.has("extra"));
        remote.disconnect();
        expect(await nextEvent(far.socket, "disconnect")).toBe("io server disconnect");
      }
    });

    test("share a dynamic namespace, and stop waiting for a worker that has closed", async () => {
      const team = await Promise.all(
        workers.map((worker) => cluster().client(worker, ["room"], { namespace: "/team-1" })),
      );
      for (const { io, name } of workers) {
        io.of("/team-1").to("room").emit("e", name);
        for (const client of team) expect(await eventsOf(client, 1, workers)).toEqual([["e", name]]);
        expect(await io.of("/team-1").fetchSockets()).toHaveLength(2);
      }
      expect(clients.flatMap(({ events }) => events)).toEqual([]);

      await workers[1].stop();
      await untilCounted([workers[0]]);
      expect(await workers[0].io.fetchSockets()).toHaveLength(1);
    });
  });

  test("a dynamic namespace that is cleaned up and made again hears both ways, once", async () => {
    const pool = new MigratingPool(cluster(), kind);
    const [viaOld, viaWarren] = await pool.startAll([2, 3]);
    const worker = await pool.start(3, {}, { cleanupEmptyChildNamespaces: true });
    const workers = [viaOld, viaWarren, worker];
    await untilCounted(workers);
    const namespace = "/team-1";
    (await cluster().client(worker, ["room"], { namespace })).socket.disconnect();
    await until(() => !(worker.io as any)._nsps.has(namespace), "the cleanup");

    const client = await cluster().client(worker, ["room"], { namespace });
    for (const { io, name } of [viaOld, viaWarren]) {
      io.of(namespace).to("room").emit("e", name);
      expect(await eventsOf(client, 1, workers)).toEqual([["e", name]]);
    }
  });
});

describe("a backend", () => {
  test.each([1, 2, 3] as const)("on @socket.io/redis-emitter reaches stage %d", async (stage) => {
    const pool = new MigratingPool(cluster(), "classic");
    const [worker, emitter] = [await pool.start(stage), pool.emitter()];
    const client = await cluster().client(worker, ["room"]);
    const told = nextEvent(worker.io, "told");
    emitter.to("room").emit("e", 1);
    emitter.serverSideEmit("told", 2);
    expect(await told).toBe(2);
    emitter.in("room").socketsJoin("other");
    await until(() => serverSide(worker, client).rooms.has("other"));
    emitter.to("other").emit("e", 3);
    emitter.in("other").disconnectSockets();
    await nextEvent(client.socket, "disconnect");
    expect(client.values()).toEqual([1, 3]);
  });

  test.each([2, 3, 4] as const)("on createPublisher reaches stage %d", async (stage) => {
    const worker = await new MigratingPool(cluster(), "classic").start(stage);
    const client = await cluster().client(worker, ["room"]);
    await cluster().publisher().to("room").emit("e", 1);
    expect(await client.received(1)).toEqual([["e", 1]]);
  });
});
