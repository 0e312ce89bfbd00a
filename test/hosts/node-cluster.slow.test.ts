import { join } from "node:path";
import { PACKAGE_ROOT } from "../../src/package-root";
import { freePort, startProgram } from "../../src/stack";
import { range } from "../support/cluster";
import { redisUrl } from "../support/services";
import { nextEvent, until } from "../support/wait";
import { afterTest, clusterEnv, openClient, publisherOf, type Client } from "../support/worker";

async function startCluster(script: string, workers: number, more = {}) {
  const port = await freePort();
  const env = clusterEnv({ REDIS_URL: redisUrl(), PORT: String(port), ...more });
  const program = await startProgram({ script: join(PACKAGE_ROOT, script), env });
  afterTest(() => program.kill());
  await program.waitUntil(() => program.output().match(/Ready/g)?.length === workers);
  return { url: `http://127.0.0.1:${port}`, env };
}

/**
 * A worker answers a handshake before it tells the primary of the session, so on a busy machine the next poll can go to
 * another worker. That is so without Warren too, and a stock client then tries again.
 */
async function connectThroughPrimary(url: string, count: number, transports: string[]): Promise<Client[]> {
  const clients = range(count).map(() =>
    openClient(url, { transports, reconnection: true, reconnectionDelayMax: 200 }),
  );
  await until(() => clients.every(({ connected }) => connected), "every client to connect");
  return clients;
}

const pidsOf = (clients: Client[]) => Promise.all(clients.map((client) => client.emitWithAck("pid")));

describe.each([[["polling", "websocket"]], [["polling"]], [["websocket"]]])(
  "behind @socket.io/sticky, %j",
  (transports) => {
    test("every client connects, and a worker's drain costs none of them an event", async () => {
      const { url, env } = await startCluster("examples/node-cluster.cjs", 2);
      const clients = await connectThroughPrimary(url, 10, transports);
      const pids = await pidsOf(clients);
      expect(new Set(pids).size).toBe(2);

      const publisher = await publisherOf(env);
      const moved = clients.filter((_, index) => pids[index] === pids[0]);
      let sent = 0;
      await publisher.emit("n", sent++);
      await until(() => clients.every(({ events }) => events.length === 1));
      process.kill(pids[0], "SIGTERM");
      await until(
        async () => (await publisher.emit("n", sent++), moved.every((one) => one.connected && one.recovered)),
      );

      await until(() => clients.every(({ events }) => events.at(-1)![1] === sent - 1));
      for (const { events } of clients) expect(events.map(([, n]) => n)).toEqual(range(sent));
      expect(await pidsOf(clients)).not.toContain(pids[0]);
    });
  },
);

test("the example's primary leaves a client's first frame to the worker, however late it wakes", async () => {
  const NODE_OPTIONS = `--require ${JSON.stringify(join(__dirname, "programs/slow-handover.cjs"))}`;
  const { url } = await startCluster("examples/node-cluster.cjs", 2, { NODE_OPTIONS });
  const client = openClient(url);
  await nextEvent(client, "connect");
  expect(await client.emitWithAck("pid")).toEqual(expect.any(Number));
});

describe("a worker of a node:cluster", () => {
  const handshake = (url: string) => fetch(`${url}/socket.io/?EIO=4&transport=polling`);

  test("keeps its name in session ids where it listens itself, as under PM2", async () => {
    const { url } = await startCluster("test/hosts/programs/cluster-worker.cjs", 1);
    expect(await (await handshake(url)).text()).toMatch(/"sid":"one\.[\w-]{20}"/);
  });

  test("closes a handed-over connection that it refuses, so that the next try can go elsewhere", async () => {
    const { url } = await startCluster("test/hosts/programs/cluster-worker.cjs", 1, { STICKY: "true" });
    const [first, second] = [await handshake(url), await handshake(url)];
    expect(await first.text()).toMatch(/"sid":"[\w-]{20}"/);
    expect([second.status, second.headers.get("connection")]).toEqual([503, "close"]);
  });
});

test.each([
  [1, 2],
  [2, 3],
  [3, 4],
])("in a move from @socket.io/cluster-adapter, stages %d and %d are one cluster", async (earlier, later) => {
  const { url } = await startCluster("test/hosts/programs/migrating-cluster.cjs", 2, { STAGES: `${earlier},${later}` });
  const clients = await connectThroughPrimary(url, 6, ["polling"]);
  const describeAll = () => Promise.all(clients.map((client) => client.emitWithAck("describe")));
  const isCounted = ({ stage, servers, oldOnlyServers }) =>
    servers === 2 && (stage === 1 || stage === 4 || oldOnlyServers === Number(earlier === 1));
  await until(async () => (await describeAll()).every(isCounted), "each worker to count the other");
  const stages = (await describeAll()).map(({ stage }) => stage);
  expect(new Set(stages)).toEqual(new Set([earlier, later]));

  for (const [index, client] of clients.entries()) {
    client.emit("say", index);
    await until(() => clients.every(({ events }) => events.length > index));
    const other = stages[index] === earlier ? later : earlier;
    expect(await client.emitWithAck("ask")).toEqual({
      others: [other],
      ids: expect.arrayContaining(clients.map(({ id }) => id)),
    });
  }
  for (const { events } of clients) expect(events.map(([, n]) => n)).toEqual(range(clients.length));
});
