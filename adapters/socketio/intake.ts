import { Kind } from "../wire/payload";
import { Flag, type WireRecord } from "../wire/record";
import { SLICE_MS } from "./delivery/writer";
import type { Counters } from "./metrics";

/** Consecutive records of one sender, or with none just a step in the log. */
export interface Arrival {
  readonly records: readonly WireRecord[];
  /** Absent for plain JSON, which cannot be told from its repeat. */
  readonly sender?: string;
  /** Of the first record. */
  readonly serial?: number;
  readonly emittedAt?: number;
  /** Where the log stands just before the first record, when these are next in it. */
  readonly after?: LogPosition;
  /** Whether all but the transient records have come from the log already. */
  readonly replaced?: boolean;
  /** Called when a record is dropped because a later one of its sender has been carried out. It may not be a repeat. */
  readonly overtaken?: () => void;
  readonly done?: () => void;
}

export interface LogPosition {
  readonly epoch: number;
  readonly stamp: number;
}

export interface IntakeParts {
  /** This worker, whose own records were delivered when they were emitted. */
  id: string;
  counters: Counters;
  /** Carries out a record, and returns how many sockets an event was for. `stamp` is 0 when it has none. */
  dispatch(record: WireRecord, sender: string, stamp: number): number;
  failed(error: unknown): void;
  epochChanged(): void;
  mustWait(): boolean;
}

/** The highest serials seen from a sender. Its logged records can overtake its transient ones, by way of the log. */
interface Seen {
  logged: number;
  transient: number;
}

const MAX_SENDERS = 10_000;
/** In records plus deliveries. */
const WORK_BETWEEN_CLOCK_READS = 256;

/** Carries out what arrives, in order, once, and in slices that leave the event loop free for everything else. */
export class Intake implements LogPosition {
  /** Every logged record for this worker up to here has been carried out. The epoch is 0 until there is one. */
  epoch = 0;
  stamp = 0;
  readonly #queue: Arrival[] = [];
  readonly #seen = new Map<string, Seen>();
  /** The next record of the first arrival. */
  #next = 0;
  #work = 0;
  #scheduled = false;

  constructor(private readonly parts: IntakeParts) {}

  get idle(): boolean {
    return this.#queue.length === 0;
  }

  push(arrival: Arrival): void {
    this.#queue.push(arrival);
    this.#schedule();
  }

  #schedule(): void {
    if (this.#scheduled) return;
    this.#scheduled = true;
    setImmediate(this.#drain);
  }

  readonly #drain = (): void => {
    this.#scheduled = false;
    const deadline = performance.now() + SLICE_MS;
    while (this.#queue.length > 0) {
      const arrival = this.#queue[0]!;
      if (this.parts.mustWait() || !this.#carryOut(arrival, deadline)) return this.#schedule();
      this.#queue.shift();
      this.#next = 0;
      arrival.done?.();
      if (this.#queue.length > 0 && performance.now() > deadline) return this.#schedule();
    }
  };

  /** Returns whether it got to the end before the deadline. */
  #carryOut(
    { records, sender, serial = 0, emittedAt, after, replaced, overtaken }: Arrival,
    deadline: number,
  ): boolean {
    const { counters, id } = this.parts;
    if (after && this.#next === 0) this.#moveTo(after);
    if (sender === id) this.#next = records.length;
    const seen = sender === undefined ? undefined : this.#seenFrom(sender);
    let received = 0;
    let wasted = 0;
    let repeats = 0;
    while (this.#next < records.length) {
      const index = this.#next++;
      const record = records[index]!;
      const transient = (record.flags & Flag.Transient) !== 0;
      if (after) this.stamp = after.stamp + index + 1;
      if ((replaced && !transient) || (seen && !isNews(seen, transient, serial + index))) {
        repeats++;
        if (!transient) overtaken?.();
        continue;
      }
      const recipients = this.#dispatch(record, sender ?? "", after && !transient ? this.stamp : 0);
      if (record.kind !== Kind.Command) {
        received++;
        if (recipients === 0) wasted++;
      }
      if ((this.#work += 1 + recipients) < WORK_BETWEEN_CLOCK_READS) continue;
      this.#work = 0;
      if (performance.now() > deadline) break;
    }
    if (received > 0) counters.received.inc(received);
    if (wasted > 0) counters.wasted.inc(wasted);
    if (repeats > 0) counters.dropped.inc({ reason: "repeat" }, repeats);
    if (this.#next < records.length) return false;
    if (after) this.stamp = after.stamp + records.length;
    if (emittedAt && received > wasted) counters.latency.observe(Math.max(Date.now() - emittedAt, 0) / 1000);
    return true;
  }

  #dispatch(record: WireRecord, sender: string, stamp: number): number {
    try {
      return this.parts.dispatch(record, sender, stamp);
    } catch (error) {
      this.parts.failed(error);
      return 0;
    }
  }

  #moveTo({ epoch, stamp }: LogPosition): void {
    const changed = epoch !== this.epoch;
    this.epoch = epoch;
    this.stamp = stamp;
    if (changed) this.parts.epochChanged();
  }

  /** The sender that was heard from longest ago is the one to forget. */
  #seenFrom(sender: string): Seen {
    const seen = this.#seen.get(sender) ?? { logged: 0, transient: 0 };
    this.#seen.delete(sender);
    this.#seen.set(sender, seen);
    if (this.#seen.size > MAX_SENDERS) this.#seen.delete(this.#seen.keys().next().value!);
    return seen;
  }
}

function isNews(seen: Seen, transient: boolean, serial: number): boolean {
  if (serial <= (transient ? seen.transient : seen.logged)) return false;
  if (transient) seen.transient = serial;
  else seen.logged = serial;
  return true;
}
