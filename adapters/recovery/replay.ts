import { setTimeout as sleep } from "node:timers/promises";
import { extended } from "../base/collections";
import { messageOf } from "../base/errors";
import { EncodedPacket } from "../delivery/encoded-packet";
import { announceSubscription } from "../delivery/subscriptions";
import { formatCursor, isAfter, NO_CURSOR, type Checkpoint, type Cursor } from "../protocol/checkpoint";
import { decodeCommand } from "../protocol/command";
import { gapEvent } from "../protocol/gap";
import type { LoggedRecord } from "../protocol/log-entry";
import { Kind, type Payload } from "../protocol/payload";
import { Flag } from "../protocol/record";
import { missedInOneLog, missedInPartitions, type Missed } from "./missed";
import type { RecoveryParts } from "./parts";
import type { ReplaySlots } from "./replay-slots";
import type { Restored } from "./restore";
import { forceReconnect, type Backlog, type Session } from "./session";

/** The next page is read only once the client has less than this waiting. */
const MAX_REPLAY_BACKLOG_BYTES = 128 * 1024;
const DRAIN_CHECK_MS = 20;
/** A client that takes nothing for this long is disconnected. */
const STALL_TIMEOUT_MS = 30_000;
/** A sender's notice of a hole has arrived by then. */
const LATE_NOTICE_MS = 1000;

export interface ReplayParts extends Pick<
  RecoveryParts,
  "log" | "logger" | "counters" | "scheduler" | "follower" | "faults" | "outbox"
> {
  slots: ReplaySlots;
}

/** Sends one resumed socket what it missed, and then what was held meanwhile. */
export class Replay {
  /** How far the client has been brought. */
  #cursor: Cursor;
  #roomsChanged = false;
  /** How many of the held items have been sent. */
  #sent = 0;
  readonly #missed: Missed;
  /** Whether something unlogged went by while middleware ran, when nothing was held for the socket yet. */
  readonly #missedUnlogged: boolean;

  /** `connected` is where the worker stands now, from which on events are held. */
  constructor(
    private readonly parts: ReplayParts,
    private readonly session: Session,
    private readonly backlog: Backlog,
    private readonly restored: Restored,
    connected: Checkpoint,
  ) {
    const { cursor, saved } = restored;
    this.#cursor = cursor;
    this.#missedUnlogged = this.#hasHole();
    this.#missed =
      cursor.epoch === undefined
        ? missedInPartitions(parts, session, cursor, connected, saved.savedAt)
        : missedInOneLog(parts, session, cursor, connected);
  }

  /** Never rejects. */
  async run(): Promise<void> {
    const { slots } = this.parts;
    let isWhole = !this.#missedUnlogged;
    await slots.take();
    try {
      if (this.#isLive) await this.#sendMissed();
    } catch {
      // The log was whole when the client was let in, and has been trimmed or lost since.
      isWhole = false;
    }
    slots.give();
    if (!this.#isLive) return;
    if (!isWhole) this.#reportGap();
    this.#sendHeld(this.#missed.lastPosition, (checkpoint) => this.#cursorOfHeld(checkpoint));
    // An event that went unlogged just before the socket was back was not sent here either, and word of it takes a moment.
    if (isWhole) setTimeout(() => this.#isLive && this.#hasHole() && this.#reportGap(), LATE_NOTICE_MS).unref();
  }

  /** The application is disconnecting the socket. What it has emitted to it goes out first. */
  cutShort(): void {
    this.#sendHeld(this.#cursor.epoch === undefined ? 0 : this.#cursor.positions[0]!, () => NO_CURSOR);
  }

  get #isLive(): boolean {
    return this.session.state === "live";
  }

  #hasHole(): boolean {
    const { logs, verifiedAt } = this.restored;
    const hasHole = (partition: number, name: number | string): boolean =>
      typeof name === "number" && this.parts.faults.hasHoleSince(verifiedAt, partition, name);
    return [...logs].some(([partition, starts]) => [...starts.keys()].some((name) => hasHole(partition, name)));
  }

  #reportGap(): void {
    this.parts.counters.gaps.inc({ reason: "log-incomplete" });
    this.#send(gapEvent("log-incomplete"), Flag.Transient, NO_CURSOR);
  }

  async #sendMissed(): Promise<void> {
    const { timeline, socket } = this.session;
    for await (const page of this.#missed.pages()) {
      for (const logged of page) {
        if (!this.#isLive) return;
        const { record } = logged;
        const isOwed =
          isAfter(logged, this.#cursor) && record.namespace === socket.nsp.name && timeline.wasRecipient(logged);
        if (!isOwed) continue;
        this.#cursor = this.#missed.advance(this.#cursor, logged);
        if (record.kind !== Kind.Command) this.#send(record, record.flags, formatCursor(this.#cursor));
        else if (isAfter(logged, this.backlog.appliedTo)) await this.#applyCommand(logged);
      }
      await this.#drained();
    }
  }

  /** A command that was issued while no worker held the socket. */
  async #applyCommand(logged: LoggedRecord): Promise<void> {
    const { socket, timeline } = this.session;
    const command = decodeCommand(logged.record);
    const { positions, ahead, worker, sequence } = this.#cursor;
    const checkpoint = { positions, ahead, worker, sequence };
    if (command.type === "join") {
      const added = command.rooms.filter((room) => !timeline.wasIn(room, logged));
      const starts = await Promise.all(added.map((room) => this.#missed.positionOfJoin(room, logged)));
      if (!this.#isLive) return;
      this.backlog.appliedTo = checkpoint;
      added.forEach((room, i) => timeline.joinAt(room, checkpoint, starts[i]!));
      void socket.join(added);
      for (const room of command.subscription ? command.rooms : []) {
        // A later command, which came live, may have taken the room away already.
        if (socket.rooms.has(room)) announceSubscription(socket, "join", room);
      }
      // The new rooms' events are neither in the logs being read nor among those held. The next resume has them all.
      if (added.length > 0) forceReconnect(this.session);
      return;
    }
    this.backlog.appliedTo = checkpoint;
    if (command.type === "disconnect") {
      // All that is held came after the command.
      this.backlog.held.length = 0;
      socket.disconnect(command.close);
    }
    if (command.type === "leave") {
      this.#roomsChanged = true;
      for (const room of command.rooms) {
        const wasCurrent = timeline.leaveAt(room, logged, checkpoint);
        const rejoined = this.backlog.joins.get(room);
        if (rejoined && !isAfter(logged, rejoined)) {
          if (wasCurrent) timeline.join(room, rejoined);
          continue;
        }
        // Middleware may have put the socket into the room just now, not knowing that it had been taken out.
        if (command.subscription && !wasCurrent) timeline.revoke(room, checkpoint);
        if (command.subscription || wasCurrent) void socket.leave(room);
        if (command.subscription) announceSubscription(socket, "leave", room);
      }
    }
  }

  /** Leaves out what the log has given, which is all up to `replayedTo`. */
  #sendHeld(replayedTo: number, cursorOf: (checkpoint: Checkpoint) => string): void {
    const { session } = this;
    const { held } = this.backlog;
    // Outgoing listeners may emit, so the list can grow. They may also disconnect, which calls this again.
    for (let item; (item = held[this.#sent]);) {
      this.#sent++;
      if (typeof item === "function") {
        item();
        continue;
      }
      const { target, payload, flags, position, checkpoint } = item;
      const wasReplayed = position !== 0 && position <= replayedTo;
      const hasLeft =
        this.#roomsChanged && target.rooms.length > 0 && !target.rooms.some((room) => session.socket.rooms.has(room));
      if (!wasReplayed && !hasLeft) this.#send(payload, flags, cursorOf(checkpoint));
    }
    session.backlog = undefined;
  }

  #cursorOfHeld(checkpoint: Checkpoint): string {
    const { follower, log } = this.parts;
    const { partitions, home } = this.session.timeline;
    const { epoch } = this.#cursor;
    if (log.partitions[home]!.hasStaleSessions) return NO_CURSOR;
    if (epoch === undefined) return formatCursor(extended(checkpoint, { partitions }));
    const positions = [Math.max(checkpoint.positions[0]!, this.#missed.lastPosition)];
    return epoch === follower.progress.epochOf(0)
      ? formatCursor(extended(checkpoint, { epoch, positions, partitions }))
      : NO_CURSOR;
  }

  #send(payload: Payload, flags: number, cursor: string): void {
    const { socket, encoder } = this.session;
    const { scheduler, counters, logger } = this.parts;
    try {
      scheduler.send([socket], new EncodedPacket(encoder, payload, flags, cursor));
    } catch (error) {
      // A payload that this worker's parser cannot read, or an outgoing listener. Live, it costs that event alone too.
      counters.dropped.inc({ reason: "resume-failed" });
      logger.debug({ code: "INVALID_PAYLOAD" }, `Dropped an event for a resumed socket: ${messageOf(error)}`);
    }
  }

  /** A client that reads slowly waits without a slot, so that it holds up no other. */
  async #drained(): Promise<void> {
    const { scheduler, slots, counters } = this.parts;
    const writer = scheduler.writerOf(this.session.socket);
    const isBehind = (): boolean => this.#isLive && writer.backlogBytes > MAX_REPLAY_BACKLOG_BYTES;
    const evict = (): void => {
      counters.evictions.inc();
      writer.evict();
    };
    writer.flush();
    if (!isBehind()) return;
    const wait = async (): Promise<void> => {
      for (let [least, stalledMs] = [Infinity, 0]; isBehind(); await sleep(DRAIN_CHECK_MS)) {
        stalledMs = writer.backlogBytes < least ? 0 : stalledMs + DRAIN_CHECK_MS;
        least = Math.min(least, writer.backlogBytes);
        if (stalledMs >= STALL_TIMEOUT_MS) return evict();
      }
    };
    if (!(await slots.park(this.#missed.keptBytes, wait))) evict();
  }
}
