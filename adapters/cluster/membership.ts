import { EventEmitter } from "node:events";
import type { HeartbeatMessage, ReportMessage, WorkerReport } from "../protocol/heartbeat";
import { EVERYONE, KEY_COUNT, keyNamed, nameOfKey, type Key } from "../routing/keys";

/** Counted in calls of `age`, not by the clock, so that a process that was paused does not take all others for dead. */
const MISSED_BEATS_TO_DIE = 5;
/** One interval can pass without a heartbeat by chance, and a second under load. */
const MISSED_BEATS_TO_BE_OVERDUE = 2;
/** A silent worker whose queue is still there may be frozen, with sockets. It is given up after this many. */
const MISSED_BEATS_TO_GIVE_UP = 60;
const MAX_WORKERS = 10_000;

interface Member {
  readonly heartbeat: ReportMessage;
  /** When its hello was heard. One that was not heard to start has been there all along. */
  readonly startedAt: number;
  missedBeats: number;
  hasQueue: boolean;
}

export interface MembershipEvents {
  joined: [WorkerReport];
  left: [id: string];
  /** A worker has come or gone, or its keys have changed. */
  changed: [];
}

/** The workers that have been heard from, and what that says about where each key's events go. */
export class Membership extends EventEmitter<MembershipEvents> {
  /** The largest share of its time that a live worker's event loop was at work, as of the last `age`. */
  busiestWorker = 0;
  /** How many partitions the live workers' replay logs have. There is more than one value during a move. */
  partitionCounts = new Set<number>();
  readonly #members = new Map<string, Member>();
  #holders: string[] | undefined;

  /** The live ones. */
  get workers(): WorkerReport[] {
    return this.#reportsOf(({ missedBeats }) => missedBeats <= MISSED_BEATS_TO_DIE);
  }

  /** With those that are silent but may still hold sockets. Events are kept for them, and requests wait for them. */
  get members(): WorkerReport[] {
    return this.#reportsOf(() => true);
  }

  /** Those that have been silent for so long that the broker should be asked whether they have a queue. */
  get suspects(): WorkerReport[] {
    return this.#reportsOf(({ missedBeats, hasQueue }) => hasQueue && missedBeats >= MISSED_BEATS_TO_DIE);
  }

  get size(): number {
    return this.#members.size;
  }

  /** Without those that have started since a time. */
  membersAt(time: number): WorkerReport[] {
    return this.#reportsOf(({ startedAt }) => startedAt <= time);
  }

  has(worker: string): boolean {
    return this.#members.has(worker);
  }

  /** The share of its time that the worker's event loop was at work, as it last reported. */
  busyShareOf(worker: string): number {
    return Number(this.#members.get(worker)?.heartbeat.busy) || 0;
  }

  /** Whether the worker has gone quiet, as one does in the seconds between being killed and being taken for dead. */
  isOverdue(worker: string): boolean {
    return (this.#members.get(worker)?.missedBeats ?? Infinity) > MISSED_BEATS_TO_BE_OVERDUE;
  }

  hear(heartbeat: HeartbeatMessage): void {
    if (heartbeat.type === "goodbye") this.#remove(heartbeat.id);
    if (heartbeat.type !== "report") return;
    const report = heartbeat.worker;
    const known = this.#members.get(report.id)?.heartbeat.worker;
    if (!known && this.#members.size >= MAX_WORKERS) return;
    const isStarting = heartbeat.hello && report.state === "starting" && report.sockets === 0;
    const startedAt = this.#members.get(report.id)?.startedAt ?? (isStarting ? performance.now() : -Infinity);
    this.#members.set(report.id, { heartbeat, startedAt, missedBeats: 0, hasQueue: true });
    const hasSameKeys =
      known?.keys.length === report.keys.length && known.keys.every((key, i) => key === report.keys[i]);
    if (!hasSameKeys) this.#changed();
    if (!known) this.emit("joined", report);
  }

  /** The broker has no queue for this worker. */
  foundGone(worker: string): void {
    const member = this.#members.get(worker);
    if (!member || member.missedBeats < MISSED_BEATS_TO_DIE) return;
    member.hasQueue = false;
    if (member.missedBeats > MISSED_BEATS_TO_DIE) this.#remove(worker);
  }

  /** To be called once in each heartbeat interval in which heartbeats could have been heard. */
  age(): void {
    this.busiestWorker = 0;
    for (const [id, member] of this.#members) {
      if (member.missedBeats <= 1) this.busiestWorker = Math.max(this.busiestWorker, this.busyShareOf(id));
      if (++member.missedBeats > (member.hasQueue ? MISSED_BEATS_TO_GIVE_UP : MISSED_BEATS_TO_DIE)) this.#remove(id);
    }
  }

  isHeldByOtherThan(worker: string, key: Key): boolean {
    const holders = this.#holdersOf(key);
    return holders !== "" && holders !== worker;
  }

  /**
   * A name that two keys share when the same workers have bound them, so that they can share a message.
   * The broker still does the routing: when this is out of date it costs bytes, never an event.
   */
  destinationOf(key: Key): string {
    // With no worker heard from, nothing is known. Otherwise the keys that nobody holds can share a message too.
    return this.#holdersOf(key) || (this.#members.size > 0 ? "nobody" : nameOfKey(key));
  }

  #reportsOf(isWanted: (member: Member) => boolean): WorkerReport[] {
    return [...this.#members.values()].filter(isWanted).map(({ heartbeat }) => heartbeat.worker);
  }

  /** The ids of the workers that have bound a key, as one text. */
  #holdersOf(key: Key): string {
    if (!this.#holders) {
      this.#holders = new Array<string>(KEY_COUNT).fill("");
      for (const { id, keys } of this.members) {
        for (const held of keys.map(keyNamed)) if (held !== undefined && held !== EVERYONE) this.#holders[held] += id;
      }
    }
    return this.#holders[key]!;
  }

  #changed(): void {
    this.#holders = undefined;
    this.partitionCounts = new Set(
      this.members.filter(({ replay }) => replay).map(({ partitions }) => partitions ?? 1),
    );
    this.emit("changed");
  }

  #remove(id: string): void {
    if (!this.#members.delete(id)) return;
    this.#changed();
    this.emit("left", id);
  }
}
