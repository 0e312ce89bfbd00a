import fc from "fast-check";
import type { Publisher } from "../../adapters";
import { Emitters } from "../../adapters/cluster/emitters";
import { range, serverSide, useCluster, type TestWorker } from "../support/cluster";
import { startRelay, type Relay } from "../support/relay";
import { abandon, drop, FaultyBus, inspectRedis, keyFor, RECOVERY, resumableClient, resume } from "../support/resuming";
import { EACH_REDIS } from "../support/services";
import { until } from "../support/wait";
import { checkPromises, type Moment, type Sender, type Sent, type Witness } from "./model-promises";

// The model must know of every loss. A call that a busy machine holds up for a second would be one that it did not
// cause, so here Redis fails only when the model cuts it off. redis-faults.test.ts has the slow Redis.
jest.mock("../../adapters/redis/patient-timer", () => ({ patientTimer: () => () => {} }));

let redisUrl: string;
const cluster = useCluster();
const ROOMS = ["acme", "acme/a", "acme/b", "globex", "globex/a", "initech", "umbrella", "hooli"];
const WORKERS = 3;
const ACTORS = 8;

interface Worker extends TestWorker {
  toRedis: Relay;
  /** From now on nothing that it publishes arrives. */
  mute(): void;
}

interface Source {
  sender: Sender;
  emitter: TestWorker["io"] | Publisher;
}

interface Actor extends Witness {
  /** Absent while it is away. */
  worker?: Worker;
  /** By its present socket. */
  roomsJoined: Set<string>;
}

/** Delivers a message at once, twice, late or never. */
function unreliableBus(seed: number): FaultyBus {
  const bus = new FaultyBus();
  const fates = fc.sample(fc.noBias(fc.nat(9)), { seed, numRuns: 997 });
  let messages = 0;
  bus.meddle = (deliver) => {
    const fate = fates[messages++ % fates.length];
    if (fate < 6) deliver();
    else if (fate < 9) setTimeout(deliver, (fate - 5) * 15);
    if (fate === 5) setTimeout(deliver, 5);
  };
  return bus;
}

async function startWorker(shared: FaultyBus): Promise<Worker> {
  const toRedis = await startRelay(redisUrl);
  cluster().defer(() => toRedis.close());
  let muted = false;
  const bus = new FaultyBus();
  bus.openInbox = (...args) => shared.openInbox(...args);
  bus.openSender = (...args) => {
    const sender = shared.openSender(...args);
    return {
      ...sender,
      send: (keys, message, settle) => sender.send(muted ? [] : keys, message, settle),
    };
  };
  const worker = await cluster().worker({ bus, redisUrl: toRedis.url }, RECOVERY);
  return { ...worker, toRedis, mute: () => void (muted = true) };
}

/** Workers, of which the first also emits, publishers and clients, and the record of what was done to them. */
class Model {
  readonly sent: Sent[] = [];
  workers: Worker[] = [];
  sources: Source[] = [];
  actors: Actor[] = [];

  constructor(private readonly bus: FaultyBus) {}

  async start(): Promise<void> {
    const { bus } = this;
    this.workers = await Promise.all(range(WORKERS).map(() => startWorker(bus)));
    this.sources = [
      this.emittingWorker(),
      {
        sender: { name: "total", ordering: "total" },
        emitter: cluster().publisher({ bus, redisUrl, ordering: "total" }),
      },
      { sender: { name: "default 1", ordering: "tenant" }, emitter: cluster().publisher({ bus, redisUrl }) },
      { sender: { name: "default 2", ordering: "tenant" }, emitter: cluster().publisher({ bus, redisUrl }) },
    ];
    this.actors = await Promise.all(range(ACTORS).map((n) => this.startActor(n)));
  }

  /** Returns the event's id. */
  emit({ sender, emitter }: Source, room?: string, unlogged = false): number {
    const id = this.sent.length;
    this.sent.push({ id, sender, room, unlogged });
    void (room ? emitter.to(room) : emitter).emit("e", id);
    return id;
  }

  /** A socket joins a room only once, so that each event belongs to one stay. */
  async join(actor: Actor, room: string): Promise<void> {
    if (!actor.worker || actor.roomsJoined.has(room)) return;
    actor.roomsJoined.add(room);
    actor.stays.push({ room, joined: this.now(actor) });
    await serverSide(actor.worker, actor.client).join(room);
  }

  async leave(actor: Actor, room: string): Promise<void> {
    const stay = actor.stays.find((each) => each.room === room && each.left === undefined);
    if (!actor.worker || !stay) return;
    await serverSide(actor.worker, actor.client).leave(room);
    stay.left = this.sent.length;
  }

  disconnect(actor: Actor, how: typeof drop): void {
    if (actor.worker) how(actor.client);
    actor.worker = undefined;
  }

  async comeBack(actor: Actor, worker: Worker): Promise<void> {
    if (actor.worker) return;
    const leftAt = this.now(actor);
    actor.worker = worker;
    if (await resume(actor.client, worker)) return;
    // It is a new socket, which joins its rooms again as an application would have it do.
    actor.told.push(leftAt);
    actor.roomsJoined.clear();
    const lost = actor.stays.filter(({ left }) => left === undefined);
    for (const stay of lost) stay.left = this.sent.length;
    await Promise.all(lost.map(({ room }) => this.join(actor, room)));
  }

  /** A kill leaves no time to save anything, and the worker is heard from no more. */
  async kill(index: number, lastEmitsAreHeard: boolean): Promise<void> {
    const victim = this.workers[index];
    const residents = this.actors.filter(({ worker }) => worker === victim);
    const emits = index === 0;
    await Promise.all(residents.map(({ client }) => serverSide(victim, client).join([])));
    victim.mute();
    if (emits) await this.emitUpToTheKill(victim, lastEmitsAreHeard ? residents : []);
    victim.toRedis.refuse();
    victim.toRedis.cut();
    for (const actor of residents) this.disconnect(actor, abandon);
    void victim.adapter.close();
    this.workers[index] = await startWorker(this.bus);
    if (!emits) return;
    this.sources[0] = this.emittingWorker();
    if (!lastEmitsAreHeard) return;
    // All at once, since each of them waits over a second for emits that will never be logged.
    for (const source of this.sources) this.emit(source);
    await Promise.all(residents.map((actor, n) => this.comeBack(actor, this.workers[n % WORKERS])));
  }

  /** Brings everyone back, and waits until all that was sent has either arrived or never will. */
  async settle(): Promise<void> {
    for (const actor of this.actors) await this.comeBack(actor, this.workers[0]);
    // A gap can cover these events too, and then it takes another round to know that it was the last.
    for (let isSettled = false; !isSettled;) {
      const lasts = this.sources.map((source) => this.emit(source));
      const wasToldSince = ({ told }: Actor) => told.some(({ sent }) => sent > lasts[0]);
      await until(() => this.actors.every((actor) => wasToldSince(actor) || hasAll(actor, lasts)), "the last events");
      isSettled = !this.actors.some(wasToldSince);
    }
  }

  /**
   * Stops the worker's emits at each stage, so that the model knows which may be lost: first some are logged and never
   * published, which everyone is owed, and then some are not even logged. `listeners` get those before the kill.
   */
  private async emitUpToTheKill(victim: Worker, listeners: Actor[]): Promise<void> {
    const emitAndAwaitListeners = async (unlogged: boolean) => {
      for (const room of ROOMS) this.emit(this.sources[0], room, unlogged);
      const last = this.emit(this.sources[0], undefined, unlogged);
      await until(() => listeners.every((actor) => hasAll(actor, [last])), "a worker's own clients to get its emits");
    };
    await emitAndAwaitListeners(false);
    await victim.adapter.flushed();
    victim.toRedis.freeze();
    await emitAndAwaitListeners(true);
  }

  private emittingWorker(): Source {
    const [{ io, adapter }] = this.workers;
    return { sender: { name: `worker ${adapter.report().id}`, ordering: "total" }, emitter: io };
  }

  private async startActor(n: number): Promise<Actor> {
    const worker = this.workers[n % WORKERS];
    const client = await resumableClient(cluster(), worker, []);
    const actor: Actor = { client, worker, stays: [], told: [], roomsJoined: new Set() };
    // The model knows which emits a killed worker took with it, so this gap is not needed to excuse any.
    client.socket.on("warren:gap", ({ reason }) => reason === "sender-lost" || actor.told.push(this.now(actor)));
    // Neighbours in the list, so that some clients have two rooms of one tenant and some have two tenants.
    await Promise.all([n, n + 1].map((index) => this.join(actor, ROOMS[index % ROOMS.length])));
    return actor;
  }

  private now({ client }: Actor): Moment {
    return { sent: this.sent.length, got: client.events.length };
  }
}

function hasAll({ client }: Actor, ids: number[]): boolean {
  return ids.every((id) => client.values().includes(id));
}

const step = fc.record({
  action: fc.constantFrom(
    ...Object.entries({ emit: 30, join: 4, leave: 2, drop: 2, abandon: 2, resume: 6, kill: 1, trim: 1 }).flatMap(
      ([name, weight]) => Array(weight).fill(name),
    ),
  ),
  pick: fc.nat(1000),
  room: fc.constantFrom(...ROOMS),
  // Order can only go wrong within a burst. `undefined` is everyone.
  burst: fc.array(fc.constantFrom(...ROOMS, undefined), { minLength: 1, maxLength: 4 }),
});

describe.each(EACH_REDIS)("%s", (_form, url) => {
  beforeEach(() => void (redisUrl = url()));
  afterEach(() => jest.restoreAllMocks());

  test.each([
    [1, false],
    [2, false],
    [3, false],
    [4, true],
    [5, true],
  ])("once and in order, or told: seed %i, with logs lost: %s", async (seed, losesLogs) => {
    // Seconds after an emitting worker's death, the others mark a hole in its logs. That too is a loss of logs, and
    // whether it falls within the run depends on the machine's speed.
    if (!losesLogs) jest.spyOn(Emitters.prototype, "hear").mockImplementation();
    const model = new Model(unreliableBus(seed));
    const redis = inspectRedis(cluster(), redisUrl);
    await model.start();
    const { actors, sources, workers, sent } = model;

    for (const { action, pick, room, burst } of fc.sample(fc.noBias(step), { seed, numRuns: 400 })) {
      const actor = actors[pick % ACTORS];
      if (action === "emit") for (const target of burst) model.emit(sources[pick % sources.length], target);
      else if (action === "join") await model.join(actor, room);
      else if (action === "leave") await model.leave(actor, room);
      else if (action === "drop") model.disconnect(actor, drop);
      else if (action === "abandon") model.disconnect(actor, abandon);
      else if (action === "resume") await model.comeBack(actor, workers[pick % WORKERS]);
      else if (action === "kill") await model.kill(pick % WORKERS, pick % 2 === 0);
      else if (action === "trim" && losesLogs) await redis.del(keyFor(cluster(), redisUrl, "acme"));
    }

    await model.settle();
    for (const actor of actors) checkPromises(actor, sent);
    if (!losesLogs) expect(actors.flatMap(({ told }) => told)).toEqual([]);
    // A seed that never gets this far would prove less than it seems to.
    if (losesLogs) expect(actors.flatMap(({ told }) => told)).not.toEqual([]);
    expect(sent.some(({ unlogged }) => unlogged)).toBe(true);
    for (const { io } of cluster().workers)
      for (const { conn } of io.of("/").sockets.values()) (conn.transport as any).socket.terminate();
  });
});
