import type { LogFault, Stranger } from "../../../adapters";
import { WIRE_VERSION } from "../../../adapters/internal/pure";
import { stageOf } from "./migration";
import { type ClusterView, type Problem, problemSchema, type WorkerView } from "./view";

type Facts = Omit<ClusterView, "problems">;

/** What the heartbeats of one moment do not tell. */
export interface Circumstances {
  ageSeconds?: number | null;
  brokerError?: string;
  ingestError?: string;
  logFaults?: LogFault[];
  /** As the gateway and each worker hear them, so with repeats. */
  strangers?: Stranger[];
  /** Workers that have stopped reporting without a goodbye, as they were last heard. */
  silent?: { name: string; sockets: number; seconds: number }[];
  /** Whether a worker has lately gone or come back, so that affinity is expected to be off. */
  isSettling?: boolean;
}

export const PROBLEM_CODES = problemSchema.shape.code.options;

/** A few legacy clients or stragglers are normal. These are the levels at which they cost enough to mention. */
const MAX_COPIES = 1.25;
const MAX_SHARED_KEYS_SHARE = 0.25;
const MAX_AWAY_SHARE = 0.1;
/** Against the mean of the pool's other workers. Below the floors, chance alone makes a pool uneven. */
const MAX_LOAD_RATIO = 2;
const MIN_UNEVEN_SOCKETS = 50;
const MIN_UNEVEN_EVENTS_PER_SECOND = 500;

/** Names what an operator should look at, the gravest first. */
export function findProblems(facts: Facts, circumstances: Circumstances): Problem[] {
  const { brokerError, ingestError, logFaults = [], strangers = [], silent = [], isSettling } = circumstances;
  const { broker } = facts.gateway;
  if (broker !== "ready" && broker !== "blocked") {
    const message = `The gateway has no connection to the broker, so it hears no workers. ${brokerError ?? ""}`.trim();
    return [{ code: "BROKER_UNREACHABLE", message }];
  }
  if (facts.ageSeconds && broker === "ready") {
    const message = `No worker has been heard for ${facts.ageSeconds} s. Either all have stopped, or the broker hangs or has an alarm.`;
    return [...otherVersions(strangers), { code: "NO_WORKERS", message }];
  }
  const cells = [...new Set(facts.workers.map(({ cell }) => cell))].map((cell) =>
    facts.workers.filter((worker) => worker.cell === cell),
  );
  const found: [Problem["code"], (string | false | undefined)[]][] = [
    ["BROKER_BLOCKED", [blockedBroker(facts)]],
    ["NO_WORKERS", [strangers.length === 0 && noWorkers(facts)]],
    ["WORKER_SILENT", silent.map(silentWorker)],
    ["INGEST_UNAVAILABLE", [ingestError && `The ingest queue is not being read. ${ingestError}`]],
    ["LOG_UNAVAILABLE", failingWriters(logFaults)],
    ["SETTINGS_MISMATCH", [routingMismatch(facts), replayMismatch(facts), ...stagesApart(facts)]],
    ["DUPLICATE_NAME", cells.map(duplicateNames)],
    ["LOST_AFFINITY", [!isSettling && silent.length === 0 && lostAffinity(facts, cells.length)]],
    ["UNEVEN_POOL", isSettling || silent.length > 0 ? [] : cells.map(unevenPool)],
  ];
  const rest = found.flatMap(([code, messages]) => messages.flatMap((message) => (message ? [{ code, message }] : [])));
  return [...otherVersions(strangers), ...rest];
}

function otherVersions(strangers: Stranger[]): Problem[] {
  return [...new Set(strangers.map(({ version }) => version))].map((version) => {
    const who = strangers.filter((each) => each.version === version).map(({ worker }) => worker ?? "a publisher");
    const message =
      `Warren's wire is version ${WIRE_VERSION} on the gateway but version ${version} on ${[...new Set(who)].sort().join(", ")}. ` +
      "Neither reads the other's events, and no new process becomes ready beside a worker of another version.";
    return { code: "VERSION_MISMATCH", message };
  });
}

function blockedBroker({ gateway, workers }: Facts) {
  const blocked = names(workers, ({ state }) => state === "blocked");
  const who = [gateway.broker === "blocked" && "the gateway", blocked].filter(Boolean).join(", ");
  return who && `The broker has a memory or disk alarm, and blocks publishing by ${who}.`;
}

function noWorkers({ gateway, workers }: Facts) {
  // An alarm holds the workers' heartbeats back too.
  const isUnexplained = workers.length === 0 && gateway.broker === "ready";
  return isUnexplained && "No worker is heard. Check that they use this broker and AMQP_EXCHANGE.";
}

function silentWorker({ name, sockets, seconds }: NonNullable<Circumstances["silent"]>[number]) {
  return `${name} has been silent for ${seconds} s, and had ${sockets} sockets. It was killed, hangs, or has lost the broker.`;
}

function failingWriters(faults: LogFault[]) {
  return [...new Set(faults.map(({ reason }) => reason))].map((reason) => {
    const who = [...new Set(faults.filter((fault) => fault.reason === reason).map(({ name }) => name))].sort();
    return `Replay fails for ${who.join(", ")}. ${reason.replace(/\.$/, "")}.`;
  });
}

function routingMismatch({ gateway, workers }: Facts) {
  const others = names(workers, ({ routing }) => routing !== gateway.routing);
  if (!others) return undefined;
  const [ours, theirs] = gateway.routing === "prefix" ? ["prefix", "broadcast"] : ["broadcast", "prefix"];
  return `ROUTING is ${ours} on the gateway but ${theirs} on ${others}. What is sent as broadcast goes to every worker.`;
}

function replayMismatch({ gateway, workers }: Facts) {
  const replaying = names(workers, ({ replay }) => replay);
  const others = names(workers, ({ replay }) => !replay);
  if (!replaying) return undefined;
  if (!gateway.replay)
    return `The gateway has no REDIS_URL, or has RECOVERY=false, so ${replaying} cannot replay its events.`;
  return others && `Replay is on for ${replaying} but off for ${others}. Check their REDIS_URL and RECOVERY.`;
}

/** Stages of a migration hear each other only if they are neighbours. */
function stagesApart({ workers, migration }: Facts) {
  const viaOld = names(workers, (worker) => stageOf(worker) === 2);
  const viaWarren = names(workers, (worker) => stageOf(worker) > 2);
  const warrenOnly = names(workers, (worker) => stageOf(worker) === 4);
  const oldOnly = migration?.oldOnlyServers ?? 0;
  return [
    oldOnly > 0 && viaWarren && `${oldOnly} server(s) on the old adapter alone miss what is sent by ${viaWarren}.`,
    viaOld && warrenOnly && `Without migrateFrom, ${warrenOnly} cannot hear ${viaOld}, where sendVia is "old".`,
  ];
}

function duplicateNames(workers: WorkerView[]) {
  // A worker that was killed is still listed for some seconds next to its successor, which has no sockets yet.
  const busy = workers.filter(({ state, sockets }) => state === "ready" && sockets > 0);
  const repeated = names(busy, ({ name }, index) => busy.findIndex((other) => other.name === name) < index);
  return repeated && `Several workers are named ${repeated}. NGINX needs a different WORKER_NAME for each.`;
}

function lostAffinity({ workers, keys, copies, sockets }: Facts, cellCount: number) {
  const shared = keys.filter((key) => key.shared).length;
  const away = workers.reduce((total, worker) => total + worker.away, 0);
  const legacy = workers.reduce((total, worker) => total + worker.legacy, 0);
  // A tenant with clients in several cells needs a copy in each.
  const costly = shared > 0 && (copies ?? 0) > MAX_COPIES * cellCount;
  if (!costly && shared <= keys.length * MAX_SHARED_KEYS_SHARE && away <= sockets * MAX_AWAY_SHARE) return undefined;
  return [
    shared > 0 && `${shared} of ${keys.length} bound keys are on several workers.`,
    costly && `An event reaches ${copies} workers on average.`,
    away > 0 && `${away} of ${sockets} sockets are away from their key's worker: is one down?`,
    legacy > 0 && `${legacy} of ${sockets} sockets connect without an affinity path, or not through NGINX.`,
    away + legacy === 0 && "Check that clients use their tenant's path and that every NGINX has the same placement.",
  ]
    .filter(Boolean)
    .join(" ");
}

function unevenPool(workers: WorkerView[]) {
  const pool = workers.filter(({ state, sockets, legacy }) => state === "ready" && sockets > legacy);
  return (
    outlier(pool, ({ sockets, legacy }) => sockets - legacy, MIN_UNEVEN_SOCKETS, "sockets") ??
    outlier(pool, ({ eventsPerSecond }) => eventsPerSecond, MIN_UNEVEN_EVENTS_PER_SECOND, "events a second")
  );
}

function outlier(pool: WorkerView[], loadOf: (worker: WorkerView) => number, floor: number, unit: string) {
  const [busiest, ...others] = pool.toSorted((a, b) => loadOf(b) - loadOf(a));
  if (!busiest || others.length === 0) return undefined;
  const load = Math.round(loadOf(busiest));
  const mean = Math.round(others.reduce((total, worker) => total + loadOf(worker), 0) / others.length);
  if (load < floor || load <= mean * MAX_LOAD_RATIO) return undefined;
  return `${busiest.name} has ${load} ${unit}, and the other affinity workers ${mean} on average. Look for a hot tenant.`;
}

function names(workers: WorkerView[], matches: (worker: WorkerView, index: number) => boolean): string {
  return [...new Set(workers.filter(matches).map(({ name }) => name))].join(", ");
}
