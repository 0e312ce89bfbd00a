import type { Socket } from "socket.io";
import type { Session as SocketIoSession } from "socket.io-adapter";
import type { ReplayLog } from "../../redis/replay-log";
import { jsonPayload, SOCKET_IO_2_PROTOCOL, type Payload } from "../../wire/payload";
import { formatCursor, NO_CURSOR, type Position } from "../../wire/position";
import { Flag, NO_ROOMS, type Target } from "../../wire/record";
import type { ClusterNode } from "../cluster-node";
import { Parcel } from "../delivery/parcel";
import type { NamespaceAdapter } from "../namespace-adapter";
import { History } from "./history";
import { Keeper } from "./keeper";
import { Replay } from "./replay";
import { restore, type Restored, type RestoreParts } from "./restore";
import type { Sequencer } from "./sequencer";
import { bounce, type Session } from "./session";

/** A client resumes only with an offset, and gets one only with an event. */
const OFFSET_EVENT = jsonPayload("warren:offset", "");
/** Each holds a page of each of its logs, so this bounds the memory of a mass resume. */
const MAX_REPLAYS_AT_ONCE = 16;
/** Beyond this, a resuming client is sent round again, since what is held for it is in the log too. */
const MAX_HELD_BYTES = 4 * 1024 * 1024;

/** Socket.IO's connection state recovery, on any worker. It follows each socket's session from connect to disconnect. */
export class Recovery {
  readonly #parts: RestoreParts;
  readonly #keeper: Keeper;
  /** By socket id, while middleware runs. */
  readonly #restored = new Map<string, Restored>();
  readonly #replaying = new Set<Socket>();
  readonly #waitingReplays: (() => Promise<void>)[] = [];
  #runningReplays = 0;

  constructor(
    private readonly node: ClusterNode,
    private readonly log: ReplayLog,
    sequencer: Sequencer,
    windowMs: number,
  ) {
    this.#keeper = new Keeper({
      log,
      windowMs,
      logger: node.settings.logger,
      position: () => this.#position(),
      followedAfter: (key) => sequencer.followedAfter(key),
      refresh: (session) => this.#sendOffset(session),
    });
    this.#parts = { node, log, sequencer, keeper: this.#keeper };
  }

  /** The offset for an event that is being delivered now. It is the same for every socket, so they share the frame. */
  cursor(): string {
    const { id, intake, uplink } = this.node;
    if (intake.epoch === 0 || this.log.lapsed) return NO_CURSOR;
    return formatCursor({ epoch: intake.epoch, stamp: intake.stamp, worker: id, serial: uplink.loggedSerial });
  }

  async restore(adapter: NamespaceAdapter, pid: string, offset: string): Promise<SocketIoSession | undefined> {
    let result = await restore(this.#parts, adapter.nsp.name, pid, offset).catch(() => "log-incomplete" as const);
    // Two sockets with one id would share their rooms.
    if (typeof result === "object" && (this.#restored.has(result.saved.sid) || adapter.sids.has(result.saved.sid))) {
      result = "no-session";
    }
    if (typeof result === "string") return void this.node.counters.recoveries.inc({ result });
    const { sid, data } = result.saved;
    this.#restored.set(sid, result);
    // Socket.IO would write missed packets before middleware has seen the client, so it is given none.
    return { sid, pid, data, rooms: result.history.rooms, missedPackets: [] };
  }

  connected(adapter: NamespaceAdapter, socket: Socket): void {
    const pid = pidOf(socket);
    // A Socket.IO 2 client is never told its private id.
    if (!pid || socket.conn.protocol === SOCKET_IO_2_PROTOCOL) return;
    const restored = this.#restored.get(socket.id);
    this.#restored.delete(socket.id);
    const position = this.#position();
    const history = restored?.history ?? new History(position);
    for (const room of history.rooms) if (!socket.rooms.has(room)) history.revoke(room, position);
    for (const room of socket.rooms) history.join(room, adapter.keyOf(room), position);
    const generation = Math.max(Date.now(), (restored?.saved.generation ?? 0) + 1);
    const { epoch } = this.node.intake;
    const session: Session = { socket, adapter, pid, generation, epoch, history, state: "live" };
    this.#keeper.add(session);
    if (restored) this.#resume(session, restored);
    else this.#sendOffset(session);
  }

  joined(adapter: NamespaceAdapter, id: string, room: string): void {
    const session = this.#sessionOf(adapter, id);
    if (!session) return;
    session.history.join(room, adapter.keyOf(room), this.#position());
    this.#keeper.changed(session);
  }

  /** Unlike `joined`, also for rooms that the socket has, which a command that it missed may yet take away. */
  joining(adapter: NamespaceAdapter, id: string, rooms: Iterable<string>): void {
    const backlog = this.#sessionOf(adapter, id)?.backlog;
    if (backlog) for (const room of rooms) backlog.joins.set(room, this.#position());
  }

  left(adapter: NamespaceAdapter, id: string, room: string): void {
    const session = this.#sessionOf(adapter, id);
    if (!session) return;
    session.history.leave(room, this.#position());
    this.#keeper.changed(session);
  }

  /** Resolves once another worker would find the socket's rooms as they are now. */
  saved(adapter: NamespaceAdapter, id: string): Promise<void> | undefined {
    const session = this.#sessionOf(adapter, id);
    if (!session) return undefined;
    this.#keeper.changed(session);
    return this.#keeper.saved();
  }

  suspended(adapter: NamespaceAdapter, id: string): void {
    this.#finish(this.#sessionOf(adapter, id), "suspended");
  }

  /** Every socket ends here: after it was suspended, without that, or turned away by middleware. */
  ended(adapter: NamespaceAdapter, id: string): void {
    if (this.#restored.delete(id)) this.node.counters.recoveries.inc({ result: "refused" });
    this.#finish(this.#sessionOf(adapter, id), "ended");
  }

  takenOver(socket: Socket, generation: number): void {
    const session = this.#keeper.find(pidOf(socket));
    if (session && session.generation < generation) bounce(session);
  }

  /** An event for sockets of this worker alone goes to their private logs, and not to the broker. */
  logPrivately(adapter: NamespaceAdapter, target: Target, payload: Payload, flags: number): void {
    for (const socket of adapter.audience.of(target)) {
      const session = this.#keeper.find(pidOf(socket));
      if (!session) continue;
      const everyReader = { namespace: target.namespace, rooms: NO_ROOMS, except: NO_ROOMS };
      this.node.uplink.send(everyReader, payload, flags, { privateLog: session.pid });
    }
  }

  /** Holds an event for those of `sockets` that are being replayed to, and returns the others. */
  withhold(
    sockets: readonly Socket[],
    target: Target,
    payload: Payload,
    flags: number,
    stamp: number,
  ): readonly Socket[] {
    if (this.#replaying.size === 0) return sockets;
    const event = { target, payload, flags, stamp, position: this.#position() };
    return sockets.filter((socket) => {
      const session = this.#replaying.has(socket) ? this.#keeper.find(pidOf(socket)) : undefined;
      if (!session?.backlog) return true;
      session.backlog.held.push(event);
      if ((session.backlog.heldBytes += payload.body.length) > MAX_HELD_BYTES) {
        this.node.counters.dropped.inc({ reason: "resume-overflow" }, session.backlog.held.length);
        bounce(session);
      }
      return false;
    });
  }

  /** Positions of the old epoch mean nothing in the new one, and Redis may have lost the sessions. */
  epochChanged(): void {
    const position = this.#position();
    for (const session of this.#keeper.sessions) {
      const { socket, adapter } = session;
      session.epoch = this.node.intake.epoch;
      session.history = new History(
        position,
        Array.from(socket.rooms, (room) => ({ room, key: adapter.keyOf(room), from: position })),
      );
    }
    this.#keeper.hurry();
  }

  close(): Promise<unknown> {
    return this.#keeper.close();
  }

  #position(): Position {
    const { id, intake, uplink } = this.node;
    return { stamp: intake.stamp, worker: id, serial: uplink.loggedSerial };
  }

  #sessionOf(adapter: NamespaceAdapter, id: string): Session | undefined {
    const socket = adapter.nsp.sockets.get(id);
    return socket && this.#keeper.find(pidOf(socket));
  }

  #finish(session: Session | undefined, state: "suspended" | "ended"): void {
    if (!session) return;
    session.state = state;
    session.suspendedAt = this.#position();
    this.#replaying.delete(session.socket);
    this.#keeper.remove(session);
  }

  #sendOffset({ socket, adapter, backlog }: Session): void {
    if (!backlog)
      this.node.writer.sendQuietly(socket, new Parcel(adapter.dialect, OFFSET_EVENT, Flag.Transient, this.cursor()));
  }

  #resume(session: Session, restored: Restored): void {
    const { saved } = restored;
    const { socket, generation } = session;
    const { id, uplink, counters } = this.node;
    counters.recoveries.inc({ result: "recovered" });
    session.backlog = { appliedTo: saved.savedAt, held: [], heldBytes: 0, joins: new Map() };
    this.#replaying.add(socket);
    const replay = new Replay(this.#parts, session, session.backlog, restored);
    const target = { namespace: socket.nsp.name, rooms: [socket.id], except: NO_ROOMS };
    if (saved.worker !== id) uplink.tell(saved.worker, { type: "takeover", generation }, target);
    this.#waitingReplays.push(async () => {
      await replay.run();
      if (this.#replaying.delete(socket)) this.#sendOffset(session);
    });
    if (this.#runningReplays < MAX_REPLAYS_AT_ONCE) void this.#runReplays();
  }

  async #runReplays(): Promise<void> {
    this.#runningReplays++;
    for (let run; (run = this.#waitingReplays.shift());) await run();
    this.#runningReplays--;
  }
}

function pidOf(socket: Socket): string {
  return (socket as unknown as { pid: string }).pid;
}
