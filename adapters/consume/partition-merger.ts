import { setImmediate as nextTurn } from "node:timers/promises";
import { extended, markUsed } from "../base/collections";
import type { LoggedRecord, LogPartition } from "../protocol/log-entry";
import type { LogHeader, Mark, Marks } from "../protocol/log-header";
import { Flag, type WireRecord } from "../protocol/record";
import { EVERYONE } from "../routing/keys";
import { idLogOf, partitionOf } from "../routing/partitions";
import { looksLikeSocketId } from "../routing/router";
import type { Dispatcher } from "./dispatcher";
import { spanOf, type Inbound } from "./inbound";
import type { Hold, PartitionProgress } from "./partition-progress";
import type { Downstream, Sequencer } from "./sequencer";

export interface MergerParts {
  id: string;
  logs: readonly Pick<LogPartition, "awaitWriter">[];
  sequencers: readonly Pick<Sequencer, "accept" | "catchUp" | "epoch" | "hasAllBefore">[];
  dispatcher: Pick<Dispatcher, "push" | "idle" | "lastOf">;
  progress: PartitionProgress;
  /** A record that is in no log has been overtaken by a later one of its sender. */
  lost(record: WireRecord): void;
  /** Records have been passed on without the proof that none before them is missing. */
  overflowed(): void;
}

/** A batch from the broker, or the end of a wait for records from the log. */
interface Waiting extends Hold {
  readonly stream: Stream;
  readonly inbound: Inbound;
  readonly marks: Marks | undefined;
  /** The sender's records from the log up to this sequence number go with it. */
  readonly upTo: number;
  /** Sequencers and joins that it still waits for. */
  waits: number;
  /** As bits: partitions that were past the batch before it came. */
  passedIn: number;
  /** What those sequencers, and any that has left the batch's epoch, want to hear of a record that is dropped. */
  readonly told: Inbound[];
}

interface Stream {
  readonly sender: string | undefined;
  readonly waiting: Waiting[];
  fromLog: (LoggedRecord & Hold)[];
  isProving: boolean;
}

/** What stands for a batch in a sequencer. */
interface Token extends Inbound {
  readonly token?: (passed: Inbound) => Hold | undefined;
}

const MAX_SENDERS = 10_000;
const MAX_HELD_BYTES = 64 * 1024 * 1024;
/** What keeping a record costs besides its body. */
const BYTES_PER_RECORD = 256;
const bytesOf = ({ record }: LoggedRecord): number => BYTES_PER_RECORD + record.body.length;

/**
 * On Redis Cluster, puts what the partitions' sequencers pass on back into each sender's order.
 *
 * A sender appends to several partitions at once, so no order of positions need agree with every sender's. Here a
 * sequencer only proves that nothing is missing: it is given a token for each of a batch's marks, and the batch goes on,
 * whole, once all its tokens are through. A record that a sequencer reads from the log has no marks. It waits for a later
 * batch of its sender, or else until its append has landed everywhere and every partition has been read to its end.
 */
export class PartitionMerger {
  readonly #streams = new Map<string | undefined, Stream>();
  /** For each join that Redis has yet to answer, or whose unread records are being read: what has arrived since. */
  readonly #joins = new Set<Waiting[]>();
  /** By sender: its records up to `sequence` went on while these partitions could not be asked for earlier ones. */
  readonly #unproved = new Map<string, { sequence: number; partitions: number }>();
  #heldBytes = 0;

  constructor(private readonly parts: MergerParts) {}

  /** What the partition's sequencer passes its batches on to. */
  downstreamOf(partition: number): Downstream {
    const { dispatcher, progress } = this.parts;
    return {
      get idle() {
        return dispatcher.idle;
      },
      push: (inbound: Token, logged) => {
        const { after, records, token, done } = inbound;
        const hold = logged ? this.#holdFromLog(logged) : token?.(inbound);
        if (after) progress.add(partition, after.epoch, after.position + spanOf(records), hold);
        if (done) dispatcher.push({ records: [], done });
      },
    };
  }

  accept(inbound: Inbound, marks: Marks | undefined): void {
    const upTo = marks ? (inbound.records.at(-1)?.sequence ?? 0) : 0;
    const waiting = this.#enqueue(this.#streamOf(inbound.sender), inbound, marks, upTo);
    for (const join of this.#joins) join.push(waiting);
    const toProve = marks?.marks.filter((mark) => this.#needsProof(mark)) ?? [];
    // All waits are counted first, so that the batch goes on with its last token, ahead of those that this one frees.
    waiting.waits += this.#joins.size + toProve.length;
    this.#waited(waiting);
    for (const mark of toProve) this.#send(waiting, mark);
  }

  /** A room's unread records may be earlier than any batch that arrives from now on, whichever partition that is in. */
  pause(partition: number, reply: Promise<{ end: LogHeader; unread: unknown[] }>): void {
    const join: Waiting[] = [];
    const end = (): undefined => {
      this.#joins.delete(join);
      for (const waiting of join) this.#waited(waiting);
    };
    this.#joins.add(join);
    reply.then((watched) => {
      if (watched.unread.length === 0) return end();
      const token: Token = { records: [], token: end };
      this.parts.sequencers[partition]!.accept(token, watched.end);
    }, end);
  }

  close(): void {
    for (const { waiting } of this.#streams.values()) for (const { inbound } of waiting.splice(0)) inbound.done?.();
    this.parts.progress.close();
  }

  #streamOf(sender: string | undefined): Stream {
    let stream = this.#streams.get(sender);
    if (!stream) this.#streams.set(sender, (stream = { sender, waiting: [], fromLog: [], isProving: false }));
    return stream;
  }

  #enqueue(stream: Stream, inbound: Inbound, marks: Marks | undefined, upTo: number): Waiting {
    const waiting = { stream, inbound, marks, upTo, waits: 1, passedIn: 0, told: [], isDispatched: false };
    // A batch that was sent again can arrive behind a later one, which is then still waiting for it.
    const isLater = (other: Waiting | undefined): boolean => !!marks && upTo > 0 && !!other?.marks && other.upTo > upTo;
    const isLate = isLater(stream.waiting.findLast((other) => other.marks));
    stream.waiting.splice(isLate ? stream.waiting.findIndex(isLater) : stream.waiting.length, 0, waiting);
    return waiting;
  }

  #needsProof(mark: Mark): boolean {
    const sequencer = this.parts.sequencers[mark.partition]!;
    // A worker that is starting takes its first position from Redis, since a mark may be old.
    return sequencer.epoch !== 0 && (mark.isOwn || !sequencer.hasAllBefore(mark));
  }

  #send(waiting: Waiting, mark: Mark): void {
    const token = (passed: Inbound): Hold | undefined => {
      if (passed.replaced && mark.isOwn) waiting.passedIn |= 1 << mark.partition;
      if (!passed.after && mark.isOwn) waiting.told.push(passed);
      this.#waited(waiting);
      return mark.isOwn ? waiting : undefined;
    };
    const standIn: Token = { records: mark.isOwn ? waiting.inbound.records.slice(-1) : [], token };
    this.parts.sequencers[mark.partition]!.accept(standIn, mark);
  }

  #holdFromLog(logged: LoggedRecord): Hold | undefined {
    if (logged.sender === this.parts.id) return undefined;
    const stream = this.#streamOf(logged.sender);
    const held = extended(logged, { isDispatched: false });
    stream.fromLog.push(held);
    if ((this.#heldBytes += bytesOf(logged)) > MAX_HELD_BYTES) this.#overflow();
    else if (!stream.isProving) void this.#prove(stream);
    return held;
  }

  /** A partition that is out of reach proves nothing. If an earlier record turns up there, its sockets are told. */
  async #prove(stream: Stream): Promise<void> {
    const { logs, sequencers } = this.parts;
    stream.isProving = true;
    for (const proved = new WeakSet<LoggedRecord>(); ;) {
      await nextTurn();
      const unproved = stream.fromLog.filter((logged) => !proved.has(logged));
      if (unproved.length === 0) break;
      const last = unproved.reduce((a, b) => (a.sequence > b.sequence ? a : b));
      // A sender has one append under way at a time, so its earlier ones have ended.
      const proofs = logs.map(async (log, partition) => {
        if (last.siblings & (1 << partition)) await log.awaitWriter(last.sender, last.sequence);
        await sequencers[partition]!.catchUp();
      });
      const outcomes = await Promise.allSettled(proofs);
      const failed = outcomes.reduce(
        (bits, { status }, partition) => bits | (Number(status === "rejected") << partition),
        0,
      );
      if (failed) this.#noteUnproved(last, failed);
      for (const logged of unproved) proved.add(logged);
      this.#waited(this.#enqueue(stream, { records: [], sender: stream.sender }, undefined, last.sequence));
    }
    stream.isProving = false;
    this.#forgetIfIdle(stream);
  }

  #noteUnproved({ sender, sequence }: LoggedRecord, failed: number): void {
    const partitions = failed | (this.#unproved.get(sender)?.partitions ?? 0);
    const stale = markUsed(this.#unproved, sender, { sequence, partitions }, MAX_SENDERS);
    if (stale) this.#unproved.delete(stale);
  }

  #overflow(): void {
    for (const stream of this.#streams.values()) this.#passFromLog(stream, this.#takeFromLog(stream, Infinity));
    this.parts.overflowed();
  }

  #waited(waiting: Waiting): void {
    const { stream } = waiting;
    waiting.waits--;
    while (stream.waiting[0]?.waits === 0) this.#pass(stream.waiting.shift()!);
    this.#forgetIfIdle(stream);
  }

  #forgetIfIdle(stream: Stream): void {
    const isIdle = stream.waiting.length === 0 && stream.fromLog.length === 0 && !stream.isProving;
    if (isIdle && this.#streams.get(stream.sender) === stream) this.#streams.delete(stream.sender);
  }

  #pass(waiting: Waiting): void {
    const { id, dispatcher, progress } = this.parts;
    const { stream, inbound, marks } = waiting;
    const { sender } = stream;
    const fromLog = this.#takeFromLog(stream, waiting.upTo);
    const isAhead = marks && sender !== undefined && sender !== id;
    if (isAhead) progress.runsAhead(sender);
    let records = this.#withoutPassed(waiting);
    const overtaken = marks ? (record: WireRecord) => this.#overtaken(record, sender!, waiting) : inbound.overtaken;
    while (fromLog.length > 0) {
      const earlier = records.filter(({ sequence }) => sequence <= fromLog[0]!.sequence);
      if (earlier.length > 0) dispatcher.push(extended(inbound, { records: earlier, overtaken, done: undefined }));
      if (earlier.length > 0) records = records.slice(earlier.length);
      const next = fromLog.findIndex(({ sequence }) => sequence >= (records[0]?.sequence ?? Infinity));
      this.#passFromLog(stream, fromLog.splice(0, next === -1 ? Infinity : next));
    }
    const done = (): void => {
      waiting.isDispatched = true;
      if (isAhead) progress.hasRun(sender, marks.partOf !== undefined);
      progress.advance();
      inbound.done?.();
    };
    dispatcher.push(extended(inbound, { records, overtaken, done }));
  }

  /** As on a single Redis, a socket that has resumed since may have had such a record in its replay. */
  #withoutPassed({ inbound: { records, sender }, passedIn, told }: Waiting): readonly WireRecord[] {
    if (!passedIn) return records;
    const last = this.parts.dispatcher.lastOf(sender!);
    return records.filter((record) => {
      const isPassed = (this.#partitionBit(record) & passedIn) !== 0;
      if (isPassed && record.sequence > last) for (const { unseen } of told) unseen?.(record);
      return !isPassed;
    });
  }

  #takeFromLog(stream: Stream, upTo: number): Stream["fromLog"] {
    if (stream.fromLog.length === 0) return [];
    const due = stream.fromLog.filter(({ sequence }) => sequence <= upTo);
    stream.fromLog = stream.fromLog.filter(({ sequence }) => sequence > upTo);
    for (const logged of due) this.#heldBytes -= bytesOf(logged);
    return due.sort((a, b) => a.sequence - b.sequence);
  }

  #passFromLog({ sender }: Stream, held: Stream["fromLog"]): void {
    const { dispatcher, progress } = this.parts;
    if (held.length === 0) return;
    progress.runsAhead(sender!);
    const done = (): void => {
      for (const logged of held) logged.isDispatched = true;
      progress.hasRun(sender!);
      progress.advance();
    };
    const overtaken = (record: WireRecord): void => this.#overtaken(record, sender!);
    dispatcher.push({ records: held.map(({ record }) => record), sender, overtaken, done });
  }

  /** A record that a later one has overtaken is a repeat, unless the log could not have given it in its place. */
  #overtaken(record: WireRecord, sender: string, waiting?: Waiting): void {
    const bit = this.#partitionBit(record);
    const { marks = [], hasUnlogged = false } = waiting?.marks?.partOf ?? waiting?.marks ?? {};
    const unproved = this.#unproved.get(sender);
    const isUnlogged = hasUnlogged && !marks.some(({ isOwn, partition }) => isOwn && bit === 1 << partition);
    const isUnproved = unproved && record.sequence < unproved.sequence && (bit === 0 || bit & unproved.partitions);
    if (isUnlogged || isUnproved) this.parts.lost(record);
    for (const { overtaken } of waiting?.told ?? []) overtaken?.(record);
  }

  /** 0 unless the record is logged in just one partition. */
  #partitionBit({ rooms, key, flags }: WireRecord): number {
    if (rooms.length !== 1 || flags & Flag.Transient) return 0;
    const log = key === EVERYONE && looksLikeSocketId(rooms[0]!) ? idLogOf(rooms[0]!) : key;
    return log === EVERYONE ? 0 : 1 << partitionOf(log, this.parts.logs.length);
  }
}
