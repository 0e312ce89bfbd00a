import { survey } from "../../src/gateway/cluster/survey";
import { describeCluster } from "../../src/gateway/cluster/terminal";
import { clusterViewSchema } from "../../src/gateway/cluster/view";
import { startProgram } from "../../src/stack";
import { useCluster } from "../support/cluster";
import { API_KEY, embedGateway } from "../support/gateway";
import { MigratingPool, OLD_ADAPTERS, type StagedWorker } from "../support/migration";
import { reportOf } from "../support/reports";
import { until } from "../support/wait";
import { clusterEnv } from "../support/worker";

const cluster = useCluster();

const received = (worker: StagedWorker) => worker.metric("warren_migration_old_received_total");
const oldOnly = (worker: StagedWorker) => worker.metric("warren_migration_old_only_servers");
const quiet = (worker: StagedWorker) => worker.metric("warren_migration_old_quiet_seconds");

describe.each(OLD_ADAPTERS)("the metrics of a move from the %s adapter", (kind) => {
  test("count what comes the old way, and neither a worker's own calls nor what comes through Warren", async () => {
    const [viaOld, viaWarren] = await new MigratingPool(cluster(), kind).startAll([2, 3]);
    const clients = await Promise.all([viaOld, viaWarren].map((worker) => cluster().client(worker, ["room"])));
    for (const { io, name } of [viaOld, viaWarren]) {
      io.to("room").emit("e", name);
      await io.fetchSockets();
      await io.allSockets();
      await io.serverSideEmitWithAck("name");
    }
    await Promise.all(clients.map((client) => client.received(2)));
    expect([await received(viaOld), await received(viaWarren)]).toEqual([0, 3]);
  });

  test("count the servers that Warren does not hear", async () => {
    const [first, second] = await new MigratingPool(cluster(), kind).startAll([1, 2]);
    expect(await oldOnly(second)).toBeNaN();
    await until(async () => (await oldOnly(second)) === 1);
    await first.stop();
    await until(async () => (await oldOnly(second)) === 0);
    expect(second.warnings).toEqual([]);
  });
});

test("the old adapter is quiet only once no worker sends through it, and until a backend does", async () => {
  const pool = new MigratingPool(cluster(), "classic");
  const [second, third, other] = await pool.startAll([2, 3, 3]);
  await until(async () => (await oldOnly(third)) === 0);
  expect(await quiet(third)).toBeLessThan(2);
  await second.stop();
  await until(async () => (await quiet(third)) >= 4);

  // Only the other worker has the room, so this one learns of it from that one's heartbeat.
  await cluster().client(other, ["room"]);
  pool.emitter().to("room").emit("e");
  await until(async () => (await quiet(third)) < 4);
  expect([await received(third), await received(other)]).toEqual([0, 1]);
});

test.each([
  [1, 3],
  [4, 2],
] as const)("a worker warns that stage %d cannot hear it at stage %d", async (deaf, stage) => {
  const pool = new MigratingPool(cluster(), "classic");
  const [, worker] = await Promise.all([pool.start(deaf), pool.start(stage)]);
  await until(() => worker.warnings.includes("MIGRATION_SPLIT"));
});

describe("warren status", () => {
  const GATEWAY = { broker: "ready", routing: "prefix", replay: false, publicUrl: null } as const;
  const at = (sendVia?: string, more = {}) =>
    sendVia && { sendVia, oldRate: 0, oldOnlyServers: 0, oldQuietSeconds: 0, watchedSince: 0, mixedAt: 0, ...more };
  const viewOf = (migrations: any[]) =>
    clusterViewSchema.parse(
      survey(
        migrations.map((migration, index) => ({ ...reportOf("ab"[index]).worker, migration })),
        GATEWAY,
      ),
    );

  test.each([
    [2, /has not said/, [at("old", { oldOnlyServers: null })]],
    [2, /1 server\(s\) are on the old adapter alone/, [at("old"), at("old", { oldOnlyServers: 1 })]],
    [3, /Stage 3 is safe/, [at("old", { oldOnlyServers: null }), at("old")]],
    [3, /Stage 3 is safe/, [at("old"), at("warren", { oldQuietSeconds: 90 })]],
    [3, /quiet for only 59 s/, [at("warren", { oldQuietSeconds: 59 }), at("warren", { oldQuietSeconds: 90 })]],
    [4, /Stage 4 is safe.* 60 s/, [at("warren", { oldQuietSeconds: 60 }), at()]],
  ])("allows stage %d: %s", (safeStage, advice, migrations) => {
    expect(viewOf(migrations)).toMatchObject({
      migration: { safeStage, advice: expect.stringMatching(advice) },
      problems: [],
    });
  });

  test.each([
    [/1 server\(s\) on the old adapter alone miss what is sent by a/, [at("warren", { oldOnlyServers: 1 })]],
    [/b cannot hear a/, [at("old"), at()]],
  ])("names stages that are not neighbours: %s", (message, migrations) => {
    expect(viewOf(migrations).problems).toEqual([
      { code: "SETTINGS_MISMATCH", message: expect.stringMatching(message) },
    ]);
  });

  test("says nothing of a migration where there is none", () => {
    expect(viewOf([at()])).not.toHaveProperty("migration");
    expect(describeCluster(viewOf([at()]), false)).not.toContain("MIGRATION");
  });

  test("shows what a real cluster still receives the old way", async () => {
    const gateway = await embedGateway(clusterEnv({ AMQP_EXCHANGE: cluster().exchange }));
    const [first, second] = await new MigratingPool(cluster(), "classic").startAll([1, 2]);
    const timer = setInterval(() => first.io.emit("e"), 20);
    cluster().defer(() => clearInterval(timer));
    await until(async () => (await gateway.call("/v1/cluster")).body.migration?.oldOnlyServers === 1);

    const program = await startProgram({ args: ["status", "--gateway", gateway.url], env: { API_KEY } });
    await program.exited;
    expect(program.output()).toMatch(new RegExp(`${second.name} +2 +old +[1-9].*\nStage 3 is not safe yet: 1 server`));
  });
});
