import { extended, markUsed } from "../base/collections";
import { messageOf, WarrenError } from "../base/errors";
import { SlicedJob } from "../base/sliced-job";
import type { Warnings } from "../base/warnings";
import type { LocalNamespace } from "../delivery/local-namespace";
import type { Counters } from "../delivery/metrics";
import type { LogPosition } from "../protocol/checkpoint";
import { Kind } from "../protocol/payload";
import { Flag, type WireRecord } from "../protocol/record";
import { spanOf, type Inbound } from "./inbound";

export interface DispatcherParts {
  /** This worker, whose own records were delivered when they were emitted. */
  id: string;
  namespaces: ReadonlyMap<string, Pick<LocalNamespace, "deliver">>;
  scheduler: { readonly saturated: boolean };
  traffic: { count(record: WireRecord): void };
  counters: Counters;
  warnings: Pick<Warnings, "log" | "insist">;
  handleCommand(record: WireRecord, sender: string): void;
  epochChanged(): void;
}

/** A sender's highest sequence numbers. There are two, because logged records can overtake the others through the log. */
interface Seen {
  logged: number;
  transient: number;
}

const MAX_SENDERS = 10_000;
/** In records plus deliveries. */
const WORK_BETWEEN_CLOCK_READS = 256;

/** Dispatches what arrives in order, once, and in slices that leave the event loop free for everything else. */
export class Dispatcher implements LogPosition {
  /** On a single Redis, every logged record for this worker up to here has been dispatched. 0 until there is an epoch. */
  epoch = 0;
  position = 0;
  readonly #queue: Inbound[] = [];
  readonly #seen = new Map<string, Seen>();
  /** The index of the next record at the head of the queue. */
  #next = 0;
  #work = 0;
  readonly #job = new SlicedJob((deadline) => this.#drain(deadline));

  constructor(private readonly parts: DispatcherParts) {}

  get idle(): boolean {
    return this.#queue.length === 0;
  }

  push(inbound: Inbound): void {
    this.#queue.push(inbound);
    this.#job.schedule();
  }

  /** The sequence number of the last of a sender's records that belongs in the log and has been dispatched, or 0. */
  lastOf(sender: string): number {
    return this.#seen.get(sender)?.logged ?? 0;
  }

  /** Counts and reports a message that cannot be read. */
  reject(error: unknown): void {
    const code = error instanceof WarrenError ? error.code : "MALFORMED_MESSAGE";
    this.parts.counters.dropped.inc({ reason: code.toLowerCase().replaceAll("_", "-") });
    this.parts.warnings.log(code, `Dropped a message from the broker: ${messageOf(error)}`);
  }

  /** Returns whether any is left. */
  #drain(deadline: number): boolean {
    while (this.#queue.length > 0) {
      const inbound = this.#queue[0]!;
      if (this.parts.scheduler.saturated || !this.#dispatchAll(inbound, deadline)) break;
      this.#queue.shift();
      this.#next = 0;
      inbound.done?.();
      if (this.#queue.length > 0 && performance.now() > deadline) break;
    }
    return this.#queue.length > 0;
  }

  /** Returns whether it got to the end before the deadline. */
  #dispatchAll(inbound: Inbound, deadline: number): boolean {
    const { records, sender, emittedAt, after, replaced, only, overtaken, unseen } = inbound;
    const { counters, id } = this.parts;
    if (after && this.#next === 0) this.#moveTo(after);
    if (sender === id) this.#next = records.length;
    const seen = sender === undefined || inbound.isLate ? undefined : this.#seenFrom(sender);
    let received = 0;
    let wasted = 0;
    let repeats = 0;
    while (this.#next < records.length) {
      const record = records[this.#next++]!;
      const kind = record.flags & Flag.Transient ? "transient" : "logged";
      if (after) this.position = after.position + 1 + record.sequence - records[0]!.sequence;
      if ((replaced && kind === "logged") || (seen && record.sequence <= seen[kind])) {
        repeats++;
        if (kind === "logged") (seen && record.sequence > seen.logged ? unseen : overtaken)?.(record);
        continue;
      }
      if (seen) seen[kind] = record.sequence;
      const position = after && kind === "logged" ? this.position : 0;
      const narrowed = only ? extended(record, { only: (socket: string) => only(socket, record) }) : record;
      const recipients = this.#dispatch(narrowed, sender ?? "", position);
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
    if (after) this.position = after.position + spanOf(records);
    if (emittedAt && received > wasted) counters.latency.observe(Math.max(Date.now() - emittedAt, 0) / 1000);
    return true;
  }

  /** Returns how many sockets an event was for. `position` is 0 for a record that is not in the log. */
  #dispatch(record: WireRecord, sender: string, position: number): number {
    const { namespaces, traffic, counters, warnings } = this.parts;
    try {
      if (record.kind !== Kind.Command) {
        traffic.count(record);
        return namespaces.get(record.namespace)?.deliver(record, record, record.flags, position) ?? 0;
      }
      this.parts.handleCommand(record, sender);
    } catch (error) {
      if (error instanceof WarrenError) return (this.reject(error), 0);
      counters.dropped.inc({ reason: "listener-failed" });
      const trace = error instanceof Error ? error.stack : messageOf(error);
      warnings.insist("LISTENER_FAILED", `An exception cut short another process's event or command: ${trace}`);
    }
    return 0;
  }

  #moveTo({ epoch, position }: LogPosition): void {
    const changed = epoch !== this.epoch;
    this.epoch = epoch;
    this.position = position;
    if (changed) this.parts.epochChanged();
  }

  #seenFrom(sender: string): Seen {
    const seen = this.#seen.get(sender) ?? { logged: 0, transient: 0 };
    const stale = markUsed(this.#seen, sender, seen, MAX_SENDERS);
    if (stale) this.#seen.delete(stale);
    return seen;
  }
}
