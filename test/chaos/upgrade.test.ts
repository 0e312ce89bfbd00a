// The two ways from the latest release to today's code.
import { oldAdapter, oldPublisher, oldWorker, recordingLogger } from "../release/build";
import { allEvents } from "../release/load";
import { range, serverSide, useCluster, type TestClient, type TestWorker } from "../support/cluster";
import { drop, gone, offsetOf, RECOVERY, resumableClient, resume } from "../support/resuming";
import { EACH_REDIS, uniqueExchange } from "../support/services";
import { until } from "../support/wait";

const cluster = useCluster();

describe.each(EACH_REDIS)("%s", (_form, url) => {
  test("stop the old and start the new: clients resume with their ids, rooms, data and all that they missed", async () => {
    const redisUrl = url();
    const olds = await Promise.all(range(2).map(() => oldWorker(cluster(), { redisUrl }, RECOVERY)));
    const backend = oldPublisher(cluster(), { redisUrl });
    // The release stores a session with many rooms in another form.
    const roomLists = [
      ["acme", "globex"],
      ["acme", ...range(20).map((n) => `tenant-${n}`), "globex"],
    ];
    const clients = await Promise.all(olds.map((old, i) => resumableClient(cluster(), old, roomLists[i])));
    const ids = clients.map(({ socket }) => socket.id!);
    await backend.to("acme").emit("message", "seen");
    for (const [i, client] of clients.entries()) {
      serverSide(olds[i], client).data = { user: i };
      await client.received(1);
      drop(client);
      await gone(olds[i]);
    }

    await olds[0].adapter.durably(() => olds[0].io.to("globex").emit("message", "old worker"));
    await Promise.all(olds.map(({ io }) => io.close()));
    await backend.to("acme").emit("message", "old publisher");
    for (const id of ids) await backend.to(id).emit("message", "by id");
    await backend.close();

    const publisher = cluster().publisher({ redisUrl });
    await publisher.to("acme").emit("message", "new publisher");
    const workers = await cluster().start(2, { redisUrl }, RECOVERY);
    for (const [i, client] of clients.entries()) {
      expect(await resume(client, workers[i])).toBe(true);
      const rooms = new Set([ids[i], ...roomLists[i]]);
      expect(serverSide(workers[i], client)).toMatchObject({ id: ids[i], data: { user: i }, rooms });
    }
    for (const id of ids) await publisher.to(id).emit("message", "live");
    for (const client of clients) {
      await client.received(6);
      expect(client.values()).toEqual(["seen", "old worker", "old publisher", "by id", "new publisher", "live"]);
      expect(client.gaps).toEqual([]);
    }
  });

  describe("the old Warren, on another exchange, as migrateFrom", () => {
    /** With these, the other way must have been quiet for 1.5 × 1 + 0.1 + 3 seconds. */
    const SERVER = {
      connectionStateRecovery: { maxDisconnectionDuration: 1000 },
      pingInterval: 100,
      pingTimeout: 3000,
    };
    let old: { exchange: string; redisUrl: string };
    let log: ReturnType<typeof recordingLogger>;
    beforeEach(() => {
      old = { exchange: uniqueExchange(), redisUrl: url() };
      log = recordingLogger();
    });

    async function startAt(stage: number): Promise<TestWorker> {
      const own = { redisUrl: url(), logger: log.logger };
      if (stage === 1) return oldWorker(cluster(), { ...old, ...own }, SERVER);
      if (stage === 4) return cluster().worker(own, SERVER);
      const migrateFrom = oldAdapter(cluster(), { ...old, ...own });
      const worker = await cluster().worker({ ...own, migrateFrom, sendVia: stage === 2 ? "old" : "warren" }, SERVER);
      await migrateFrom.ready();
      return worker;
    }

    async function expectOneCluster(workers: TestWorker[]) {
      const clients = await Promise.all(workers.map((worker) => cluster().client(worker, ["acme"])));
      const ids = clients.map(({ socket }) => socket.id!);
      for (const { socket } of clients) socket.on("ask", (ack) => ack(socket.id));
      for (const { io } of workers) io.removeAllListeners("sum").on("sum", (a, b, answer) => answer(a + b));
      for (const { io } of workers) {
        for (const n of range(20)) io.to(n % 2 ? "acme" : ids).emit("message", n);
        for (const client of clients) await client.received(20);
        for (const client of clients) expect(client.events.splice(0).map(([, n]) => n)).toEqual(range(20));
        expect((await io.in("acme").fetchSockets()).map(({ id }) => id).sort()).toEqual(ids.toSorted());
        expect(await io.serverSideEmitWithAck("sum", 2, 3)).toEqual([5]);
        expect((await io.to("acme").timeout(30_000).emitWithAck("ask")).sort()).toEqual(ids.toSorted());
        for (const client of clients) expect(client.events.splice(0).map(([name]) => name)).toEqual(["ask"]);
      }
      expect(clients.flatMap(({ gaps }) => gaps)).toEqual([]);
      for (const { socket } of clients) socket.disconnect();
      await Promise.all(workers.map(gone));
    }

    async function awayFrom(worker: TestWorker): Promise<TestClient> {
      const client = await cluster().client(worker, ["acme"]);
      worker.io.to("acme").emit("message", "seen");
      await until(() => client.events.length === 1 && offsetOf(client));
      drop(client);
      await gone(worker);
      return client;
    }

    test("makes each stage one cluster with the next", async () => {
      let former = await startAt(1);
      for (const stage of [2, 3, 4]) {
        const next = await startAt(stage);
        await expectOneCluster([former, next]);
        await former.io.close();
        former = next;
      }
      expect(log.warnings).toEqual([]);
    });

    test("has stage 2 count the servers that are on the old Warren alone", async () => {
      const [first, second] = await Promise.all([startAt(1), startAt(2)]);
      await until(() => second.adapter.report().migration!.oldOnlyServers === 1);
      await first.io.close();
      await until(() => second.adapter.report().migration!.oldOnlyServers === 0);
    });

    test("tells a client at stage 2 that it was not resumed, since nothing would be replayed to it", async () => {
      const [first, second] = await Promise.all([startAt(1), startAt(2)]);
      const client = await awayFrom(first);
      await first.adapter.durably(() => first.io.to("acme").emit("message", "missed"));
      expect(await resume(client, second)).toBe(false);
      expect(await second.metric("warren_recoveries_total", { result: "migrating" })).toBe(1);
    });

    test("resumes clients at stage 3, unless a backend has lately sent through the old Warren", async () => {
      const worker = await startAt(3);
      await until(() => worker.adapter.replays(), "the quiet period");
      const client = await awayFrom(worker);
      await worker.adapter.durably(() => worker.io.to("acme").emit("message", "missed"));
      expect(await resume(client, worker)).toBe(true);
      const events = await allEvents(worker.io, client);
      expect(events.map(([, value]) => value)).toEqual(["seen", "missed"]);

      await oldPublisher(cluster(), old).to("acme").emit("message", "old backend");
      expect((await client.received(1))[0][1]).toBe("old backend");
      expect(await worker.metric("warren_migration_old_received_total")).toBe(1);
      expect(worker.adapter.replays()).toBe(false);
    });
  });
});
