import { setTimeout as sleep } from "node:timers/promises";
import { mergeLogs } from "../../redis/merge-logs";
import { decodeCommand } from "../../wire/command";
import { messageOf } from "../../base/errors";
import type { LoggedRecord } from "../../wire/log-entry";
import { Kind, type Payload } from "../../wire/payload";
import { formatCursor, isAfter, NO_CURSOR, type Cursor } from "../../wire/position";
import { Flag } from "../../wire/record";
import { Parcel } from "../delivery/parcel";
import { gapEvent } from "../gap";
import type { Restored, RestoreParts } from "./restore";
import { bounce, type Backlog, type Session } from "./session";

/** The next page is read only once the client has less than this waiting. */
const MAX_REPLAY_BACKLOG_BYTES = 128 * 1024;
const DRAIN_CHECK_MS = 20;
const DRAIN_TIMEOUT_MS = 5000;

/** Sends one resumed socket what it missed, and then the live events that were held meanwhile. */
export class Replay {
  /** How far the client has been brought. */
  #cursor: Cursor;
  #roomsChanged = false;
  /** Whether something unlogged went by while middleware ran, when nothing was held for the socket yet. */
  readonly #missedUnlogged: boolean;
  /**
   * Where the log hands over to the held events: past all that this worker had delivered when the socket connected,
   * its own emits included, and before any of its later ones.
   */
  readonly #end: Promise<number>;

  constructor(
    private readonly parts: RestoreParts,
    private readonly session: Session,
    private readonly backlog: Backlog,
    { cursor, lapses }: Restored,
  ) {
    const { intake, uplink } = parts.node;
    const delivered = intake.stamp;
    this.#cursor = cursor;
    this.#missedUnlogged = parts.log.lapses !== lapses;
    this.#end = uplink.outbox.logged().then((own) => Math.max(delivered, own));
  }

  /** Never rejects. */
  async run(): Promise<void> {
    const { node, sequencer } = this.parts;
    const end = await this.#end;
    let isWhole = !this.#missedUnlogged;
    try {
      if (node.intake.stamp < end) await sequencer.catchUp();
      await this.#sendMissed(end);
    } catch {
      // The log was whole when the client was let in, and has been trimmed or lost since.
      isWhole = false;
    }
    if (!isWhole) {
      node.counters.gaps.inc({ reason: "log-incomplete" });
      if (this.#isLive) this.#send(gapEvent("log-incomplete"), Flag.Transient, NO_CURSOR);
    }
    if (this.#isLive) this.#sendHeld(end);
  }

  get #isLive(): boolean {
    return this.session.state === "live";
  }

  async #sendMissed(end: number): Promise<void> {
    const { history, pid, socket } = this.session;
    const from = this.#cursor;
    const logs = history.logsAfter(from, pid);
    if (!this.#isLive) return;
    for await (const page of mergeLogs(this.parts.log, from.epoch, logs, end)) {
      for (const logged of page) {
        if (!this.#isLive) return;
        const { record, sender, serial, stamp } = logged;
        if (!isAfter(logged, from) || record.namespace !== socket.nsp.name || !history.wasMeant(logged)) continue;
        this.#cursor = { ...this.#cursor, stamp, serial: sender === from.worker ? serial : this.#cursor.serial };
        if (record.kind !== Kind.Command) this.#send(record, record.flags, formatCursor(this.#cursor));
        else if (isAfter(logged, this.backlog.appliedTo)) this.#obey(logged);
      }
      await this.#drained();
    }
  }

  /** A command that was issued while no worker held the socket. */
  #obey(logged: LoggedRecord): void {
    const { socket, adapter, history } = this.session;
    const command = decodeCommand(logged.record);
    const { stamp, worker, serial } = this.#cursor;
    const position = (this.backlog.appliedTo = { stamp, worker, serial });
    if (command.type === "disconnect") socket.disconnect(command.close);
    if (command.type === "leave") {
      this.#roomsChanged = true;
      for (const room of command.rooms) {
        if (!history.leaveAt(room, logged, position)) continue;
        const rejoined = this.backlog.joins.get(room);
        if (rejoined && !isAfter(logged, rejoined)) history.join(room, adapter.keyOf(room), rejoined);
        else void socket.leave(room);
      }
    }
    if (command.type === "join") {
      const { router } = this.parts.node.settings;
      const added = command.rooms.filter((room) => history.joinAt(room, router.keyToBind(room), logged, position));
      void socket.join(added);
      // The new rooms' events are neither in the logs being read nor among those held. The next resume has them all.
      if (added.length > 0) bounce(this.session);
    }
  }

  #sendHeld(end: number): void {
    const { session } = this;
    const { node } = this.parts;
    const { held } = this.backlog;
    // Outgoing listeners may emit, so the list can grow.
    for (const { target, payload, flags, stamp, position } of held) {
      const wasReplayed = stamp !== 0 && stamp <= end;
      const hasLeft =
        this.#roomsChanged && target.rooms.length > 0 && !target.rooms.some((room) => session.socket.rooms.has(room));
      if (wasReplayed || hasLeft) continue;
      const isValid = node.intake.epoch === this.#cursor.epoch && !this.parts.log.lapsed;
      const cursor = { ...position, epoch: this.#cursor.epoch, stamp: Math.max(position.stamp, end) };
      this.#send(payload, flags, isValid ? formatCursor(cursor) : NO_CURSOR);
    }
    session.backlog = undefined;
  }

  #send(payload: Payload, flags: number, cursor: string): void {
    const { socket, adapter } = this.session;
    const { writer, counters, settings } = this.parts.node;
    try {
      writer.send([socket], new Parcel(adapter.dialect, payload, flags, cursor));
    } catch (error) {
      // A payload that this worker's parser cannot read, or an outgoing listener. Live, it costs that event alone too.
      counters.dropped.inc({ reason: "resume-failed" });
      settings.logger.debug({ code: "INVALID_PAYLOAD" }, `Dropped an event for a resumed socket: ${messageOf(error)}`);
    }
  }

  async #drained(): Promise<void> {
    const outlet = this.parts.node.writer.outletOf(this.session.socket);
    outlet.flush();
    for (let waitedMs = 0; this.#isLive && outlet.backlogBytes > MAX_REPLAY_BACKLOG_BYTES; waitedMs += DRAIN_CHECK_MS) {
      // It must not keep others from their turn.
      if (waitedMs >= DRAIN_TIMEOUT_MS) {
        this.parts.node.counters.evictions.inc();
        return outlet.evict();
      }
      await sleep(DRAIN_CHECK_MS);
    }
  }
}
