import fc from "fast-check";
import { range, serverSide, useCluster, type TestClient, type TestWorker } from "../support/cluster";
import { startRelay } from "../support/relay";
import { abandon, drop, FaultyBus, inspectRedis, RECOVERY, resumableClient, resume } from "../support/resuming";
import { redisUrl } from "../support/services";
import { until } from "../support/wait";

const cluster = useCluster(() => ({ redisUrl: redisUrl() }));
const ROOMS = ["acme", "acme/a", "acme/b", "globex", "globex/a", "initech", "umbrella", "hooli"];
const SENDERS = 3;

interface Sent {
  id: number;
  sender: number;
  /** Absent for an event to everyone. */
  room?: string;
}

/** A client and what the model knows of it. Times are counts of events sent so far. */
interface Actor {
  client: TestClient;
  worker?: TestWorker;
  /** For each room: when its join, and its leave, resolved. */
  stays: Map<string, { joined: number; left?: number }>;
  /** Whether a resume has failed. */
  told: boolean;
}

/** Each client got each event of its rooms once and in order, or was told that it might not have. */
function check({ client, stays, told }: Actor, sent: Sent[]): void {
  const got = client.values().map((id) => sent[id]);
  expect(new Set(got).size).toBe(got.length);
  for (const { id, room } of got) if (room) expect(id).toBeLessThan(stays.get(room)!.left ?? Infinity);
  if (told || client.gaps.length > 0) return;
  for (const sender of range(SENDERS)) {
    const ids = got.filter((event) => event.sender === sender).map(({ id }) => id);
    expect(ids).toEqual(ids.toSorted((a, b) => a - b));
    for (const [room, { joined, left }] of [...stays, [undefined, { joined: 0 }] as any]) {
      const isDue = (event: Sent) => event.sender === sender && event.room === room && event.id >= joined;
      const actual = got.filter(isDue);
      // A leave may cut off events that are on their way, but never one from the middle.
      expect(actual).toEqual(sent.filter(isDue).slice(0, left === undefined ? undefined : actual.length));
    }
  }
}

const step = fc.record({
  action: fc.constantFrom(
    ...Object.entries({ emit: 30, join: 4, leave: 2, drop: 2, abandon: 2, resume: 6, kill: 1, trim: 1 }).flatMap(
      ([name, weight]) => Array(weight).fill(name),
    ),
  ),
  pick: fc.nat(1000),
  room: fc.constantFrom(...ROOMS),
});

test.each([
  [1, false],
  [2, false],
  [3, false],
  [4, true],
  [5, true],
])("once and in order, or told: seed %i, with logs lost: %s", async (seed, losesLogs) => {
  const bus = new FaultyBus();
  const fates = fc.sample(fc.noBias(fc.nat(9)), { seed, numRuns: 997 });
  let messages = 0;
  bus.meddle = (deliver) => {
    const fate = fates[messages++ % fates.length];
    if (fate < 6) deliver();
    else if (fate < 9) setTimeout(deliver, (fate - 5) * 15);
    if (fate === 5) setTimeout(deliver, 5);
  };

  const relays = new Map();
  const startWorker = async () => {
    const relay = await startRelay(redisUrl());
    cluster().defer(() => relay.close());
    const worker = await cluster().worker({ bus, redisUrl: relay.url }, RECOVERY);
    relays.set(worker, relay);
    return worker;
  };
  const workers = await Promise.all(range(3).map(startWorker));
  // The first worker emits too, so it is never killed: what it had not logged yet would be lost, as documented.
  const senders: any[] = [
    workers[0].io,
    ...range(SENDERS - 1).map(() => cluster().publisher({ bus, ordering: "total" })),
  ];
  const redis = inspectRedis(cluster());
  const actors: Actor[] = await Promise.all(
    range(8).map(async (n) => ({
      client: await resumableClient(cluster(), workers[n % 3], []),
      worker: workers[n % 3],
      stays: new Map(),
      told: false,
    })),
  );
  const sent: Sent[] = [];
  const comeBack = async (actor: Actor, worker: TestWorker) => {
    if (!(await resume(actor.client, (actor.worker = worker)))) actor.told = true;
  };
  /** A kill leaves no time to save anything, and the worker is heard from no more. */
  const kill = async (index: number) => {
    const victim = workers[index];
    await Promise.all(
      actors.filter((actor) => actor.worker === victim).map(({ client }) => serverSide(victim, client).join([])),
    );
    relays.get(victim).refuse();
    relays.get(victim).cut();
    for (const actor of actors.filter(({ worker }) => worker === victim)) {
      abandon(actor.client);
      actor.worker = undefined;
    }
    void victim.adapter.close();
    workers[index] = await startWorker();
  };

  for (const { action, pick, room } of fc.sample(fc.noBias(step), { seed, numRuns: 400 })) {
    const actor = actors[pick % actors.length];
    const socket = actor.worker && serverSide(actor.worker, actor.client);
    const stay = actor.stays.get(room);
    if (action === "emit") {
      const event = { id: sent.length, sender: pick % SENDERS, room: pick % 10 === 0 ? undefined : room };
      sent.push(event);
      (event.room ? senders[event.sender].to(room) : senders[event.sender]).emit("e", event.id);
    } else if (action === "join" && socket && !stay) {
      await socket.join(room);
      actor.stays.set(room, { joined: sent.length });
    } else if (action === "leave" && socket && stay && stay.left === undefined) {
      await socket.leave(room);
      stay.left = sent.length;
    } else if ((action === "drop" || action === "abandon") && socket) {
      ({ drop, abandon })[action](actor.client);
      actor.worker = undefined;
    } else if (action === "resume" && !socket) {
      await comeBack(actor, workers[pick % 3]);
    } else if (action === "kill") {
      await kill(1 + (pick % 2));
    } else if (action === "trim" && losesLogs) {
      await redis.del(`${cluster().exchange}:v1:log:4`);
    }
  }

  for (const actor of actors) if (!actor.worker) await comeBack(actor, workers[0]);
  const lasts = senders.map((sender, index) => {
    sender.emit("e", sent.length);
    return sent.push({ id: sent.length, sender: index }) - 1;
  });
  await until(() =>
    actors.every(({ client }) => client.gaps.length > 0 || lasts.every((id) => client.values().includes(id))),
  );
  for (const actor of actors) check(actor, sent);
  if (!losesLogs) expect(actors.filter(({ told, client }) => told || client.gaps.length > 0)).toEqual([]);
  for (const { io } of cluster().workers)
    for (const { conn } of io.of("/").sockets.values()) (conn.transport as any).socket.terminate();
});
