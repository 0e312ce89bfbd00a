import { markUsed } from "../base/collections";
import type { Log, LogName } from "../protocol/log-entry";
import { encodeNotice, NOTICE_KEY, type Holes, type LogFault, type Notice } from "../protocol/notice";
import { EVERYONE } from "../routing/keys";
import { CLUSTER_PARTITIONS, partitionOf, type SharedLog } from "../routing/partitions";
import { wasRouted, type Sender } from "../transport/broker";
import type { ClusterView } from "./cluster-view";

export interface LogFaultsParts {
  id: string;
  /** This process, in words. */
  name(): string;
  /** Whether it marks the holes that others tell of, as a worker does. */
  marksForOthers: boolean;
  log: Pick<Log, "partitions" | "fault">;
  sender: Pick<Sender, "send">;
  view: Pick<ClusterView, "membership" | "isConnected" | "on">;
}

/** A process that keeps failing sends no more notices than this allows. */
const NOTICE_INTERVAL_MS = 100;
/** A fault is repeated each second while it lasts. */
const FAULT_KEPT_MS = 5000;
const MAX_FAULTS = 1000;
const EVERY_PARTITION = Array.from({ length: CLUSTER_PARTITIONS }, (_, partition) => partition);

/**
 * What goes wrong with the replay log, kept to those whom it concerns. Something that was not logged leaves a hole in its
 * own logs and no others. Its sender may be unable to mark that, so it tells the workers, and says who it is and what failed.
 */
export class LogFaults {
  /** By process. */
  readonly #faults = new Map<string, LogFault & { at: number }>();
  /** For each partition, by log: when this process last heard of a hole. */
  readonly #holeAt: Map<SharedLog, number>[];
  #untold = { logs: new Set<SharedLog>(), partitions: new Set<number>() };
  #lastFault: string | undefined;
  #toldAt = -Infinity;
  #timer: NodeJS.Timeout | undefined;

  constructor(private readonly parts: LogFaultsParts) {
    this.#holeAt = parts.log.partitions.map(() => new Map<SharedLog, number>());
    parts.view.on("tick", () => void this.tell());
  }

  /** The processes that cannot use the log, this one included. */
  get current(): LogFault[] {
    const recent = [...this.#faults.values()].filter(({ at }) => at > performance.now() - FAULT_KEPT_MS);
    return recent.map(({ name, reason }) => ({ name, reason }));
  }

  /** Whether some worker reads another form of Redis than this process writes, as during a move to Redis Cluster. */
  get isApart(): boolean {
    const { partitionCounts } = this.parts.view.membership;
    return partitionCounts.size > Number(partitionCounts.has(this.parts.log.partitions.length));
  }

  /** This process has sent something that belongs in these logs, and is not there. Without `partition`, in any. */
  unlogged(names: Iterable<LogName>, partition?: number): void {
    const all = [...names];
    const logs = all.filter((name) => typeof name === "number");
    if (logs.length < all.length) this.sessionsLost(partition!);
    if (logs.length === 0) return;
    const holes = { logs, partitions: partition === undefined ? undefined : [partition] };
    this.#lastFault ??= this.parts.log.fault;
    this.note(holes);
    this.#tellSoon(holes);
  }

  /** What this process has logged is missing from the workers' log, since it {@link isApart}. */
  loggedApart(names: Iterable<LogName>): void {
    this.#tellSoon({ logs: [...names].filter((name) => typeof name === "number") });
  }

  /** This worker could not save a session, or something for one socket alone. */
  sessionsLost(partition: number): void {
    this.parts.log.partitions[partition]!.noteHoles([this.parts.id]);
  }

  hear({ from, holes, fault }: Notice): void {
    const stale = fault && markUsed(this.#faults, from, { ...fault, at: performance.now() }, MAX_FAULTS);
    if (stale) this.#faults.delete(stale);
    if (holes && this.parts.marksForOthers && from !== this.parts.id) this.note(holes);
  }

  /** Has them marked, and keeps resumes from crossing them meanwhile. */
  note({ logs, partitions }: Holes): void {
    const { log } = this.parts;
    const now = performance.now();
    const isWide = logs.includes(EVERYONE);
    log.partitions.forEach((store, partition) => {
      const names = logs.filter((each) => each !== EVERYONE && partitionOf(each, log.partitions.length) === partition);
      if (isWide && (partitions?.includes(partition) ?? true)) names.push(EVERYONE);
      for (const name of names) this.#holeAt[partition]!.set(name, now);
      if (names.length > 0) store.noteHoles(names);
    });
  }

  hasHoleSince(time: number, partition: number, log: SharedLog): boolean {
    return (this.#holeAt[partition]!.get(log) ?? -Infinity) >= time;
  }

  /** Sends what there is to tell. Resolves once the broker has answered. */
  tell(): Promise<void> {
    const { id, log, sender, view } = this.parts;
    const [untold, reason] = [this.#untold, log.fault ?? this.#lastFault];
    clearTimeout(this.#timer);
    this.#timer = undefined;
    if (!view.isConnected || (untold.logs.size === 0 && reason === undefined)) return Promise.resolve();
    const partitions = untold.partitions.size > 0 ? [...untold.partitions] : undefined;
    const holes = untold.logs.size > 0 ? { logs: [...untold.logs], partitions } : undefined;
    const fault = reason === undefined ? undefined : { name: this.parts.name(), reason };
    this.#untold = { logs: new Set(), partitions: new Set() };
    [this.#lastFault, this.#toldAt] = [undefined, performance.now()];
    return new Promise<void>((told) => {
      sender.send([NOTICE_KEY], encodeNotice({ from: id, holes, fault }), (outcome) => {
        if (holes && !wasRouted(outcome)) this.#add(holes);
        told();
      });
    });
  }

  #add({ logs, partitions = EVERY_PARTITION }: Holes): void {
    for (const log of logs) this.#untold.logs.add(log);
    if (logs.includes(EVERYONE)) for (const partition of partitions) this.#untold.partitions.add(partition);
  }

  #tellSoon(holes: Holes): void {
    this.#add(holes);
    const waitMs = this.#toldAt + NOTICE_INTERVAL_MS - performance.now();
    if (waitMs <= 0) void this.tell();
    else this.#timer ??= setTimeout(() => void this.tell(), waitMs).unref();
  }
}
