import { fingerprint64 } from "farmhash";
import { extended } from "../base/collections";
import { messageOf } from "../base/errors";
import { Deferred, within } from "../base/promises";
import type { Checkpoint } from "../protocol/checkpoint";
import { encodeSession, encodeSessionData, type RoomInterval, type SessionHead } from "../protocol/session";
import { partitionOf } from "../routing/partitions";
import type { RecoveryParts } from "./parts";
import { forceReconnect, type Session } from "./session";
import { SessionStore, type Write } from "./session-store";

export interface SessionSyncParts extends Pick<RecoveryParts, "log" | "logger" | "interest" | "follower" | "faults"> {
  /** How long after a disconnect a session can be resumed. */
  windowMs: number;
  checkpoint(): Checkpoint;
  /** Gives the client an up-to-date offset. */
  refresh(session: Session): void;
}

const LONGEST_ROUND_MS = 25_000;
const STEP_MS = 100;
/** Waking Redis costs more than a few saves, so the sessions of small steps wait until this many are due. */
const SESSIONS_WORTH_A_STEP = 20;
/** The pace of a round that cannot wait. */
const URGENT_SESSIONS_PER_STEP = 500;
/** A slow Redis delays a join or a leave by no more than this. */
const SAVE_WAIT_MS = 250;
const DELETION: Pick<Write, "kind" | "fields"> = { kind: "delete", fields: [] };

/**
 * Keeps Redis's copy of each session current. It saves on every change, since a killed worker saves nothing, and goes
 * round all sessions to renew their leases and their clients' offsets, which would otherwise age out of the log.
 */
export class SessionSync {
  readonly store: SessionStore;
  readonly #live = new Map<string, Session>();
  readonly #changed = new Set<Session>();
  #nextSave: Deferred | undefined;
  #lastSave: Promise<unknown> = Promise.resolve();
  readonly #roundMs: number;
  #round: Session[] = [];
  #stepSize = 0;
  #due = 0;
  #roundStartedAt = performance.now();
  readonly #timer = setInterval(() => this.#step(), STEP_MS).unref();

  constructor(private readonly parts: SessionSyncParts) {
    this.store = new SessionStore(parts.log);
    this.#roundMs = Math.min(Math.max(parts.windowMs / 4, STEP_MS), LONGEST_ROUND_MS);
  }

  get all(): Iterable<Session> {
    return this.#live.values();
  }

  find(pid: string | undefined): Session | undefined {
    return this.#live.get(pid!);
  }

  add(session: Session): void {
    this.#live.set(session.pid, session);
    this.changed(session);
  }

  remove(session: Session): void {
    this.#live.delete(session.pid);
    this.changed(session);
  }

  /** Saves at the end of the tick, so that several changes make one write. */
  changed(session: Session): void {
    this.#changed.add(session);
    if (this.#nextSave) return;
    this.#nextSave = new Deferred();
    setImmediate(() => void this.saveNow());
  }

  /** Resolves once the changes so far are in Redis, or Redis has turned out slow. */
  async saved(): Promise<void> {
    await within(SAVE_WAIT_MS, this.#nextSave?.promise ?? this.#lastSave);
  }

  /** Never rejects. */
  saveNow(): Promise<unknown> {
    const saved = this.#nextSave;
    if (!saved) return this.#lastSave;
    this.#nextSave = undefined;
    const saves = Array.from(this.#changed, (session) => this.#save(session, true));
    this.#changed.clear();
    return (this.#lastSave = Promise.all(saves).then(() => saved.resolve()));
  }

  /** Has these sessions go first, at the fastest pace that does not flood Redis. */
  refreshSoon(isUrgent: (session: Session) => boolean): void {
    const urgent = [...this.#live.values()].filter(isUrgent);
    this.#round = this.#round.filter((session) => !isUrgent(session)).concat(urgent);
    this.#stepSize = Math.max(this.#stepSize, URGENT_SESSIONS_PER_STEP);
  }

  close(): Promise<unknown> {
    clearInterval(this.#timer);
    return this.saveNow();
  }

  #startRound(): void {
    this.#round = [...this.#live.values()];
    this.#stepSize = Math.ceil((this.#round.length * STEP_MS) / this.#roundMs);
    this.#roundStartedAt = performance.now();
  }

  #step(): void {
    if (this.#round.length === 0 && performance.now() - this.#roundStartedAt >= this.#roundMs) this.#startRound();
    this.#due += this.#stepSize;
    if (this.#due < Math.min(SESSIONS_WORTH_A_STEP, this.#round.length)) return;
    const sessions = this.#round.splice(-this.#due);
    this.#due = 0;
    for (const session of sessions) {
      if (session.state !== "live") continue;
      void this.#save(session, false);
      this.parts.refresh(session);
    }
  }

  async #save(session: Session, hasChanged: boolean): Promise<void> {
    const { follower, faults, log } = this.parts;
    const { home } = session.timeline;
    const epoch = follower.progress.epochOf(home);
    if (epoch === 0) return;
    try {
      const written = await this.store.write(home, session.pid, this.#nextWrite(session, epoch), hasChanged);
      session.hasFormerSave = false;
      if (written === "superseded" && session.state === "live") forceReconnect(session);
      if (written !== "incomplete") return;
      session.savedData = undefined;
      await this.#save(session, hasChanged);
    } catch {
      // Redis may keep rooms that the socket no longer has. Nobody may resume from them.
      if (hasChanged) faults.sessionsLost(home);
      if (session.hasFormerSave) log.partitions[home]!.noteHoles([session.pid]);
    }
  }

  /**
   * The position from which this worker has received the room, or nothing until Redis has said. An interval's `from` can
   * be earlier than its join, because the worker's position lags while nothing is addressed to it.
   */
  readonly #followedAfter = ({ room, key, to }: RoomInterval): number | undefined => {
    const { interest, follower, log } = this.parts;
    const watch = to ? undefined : interest.holdingOf(room)?.watch;
    if (watch?.pending) return undefined;
    const epoch = follower.progress.epochOf(partitionOf(key, log.partitions.length));
    return watch?.start?.epoch === epoch ? watch.start.position : 0;
  };

  #nextWrite(session: Session, epoch: number): Write {
    const { socket, generation, timeline, state, backlog } = session;
    const ttlMs = Math.ceil(this.parts.windowMs + (state === "live" ? 2 * this.#roundMs : 0));
    const write = { generation, epoch, number: ++session.writes, ttlMs };
    if (state === "ended") return extended(write, DELETION);
    const checkpoint = this.parts.checkpoint();
    const head = {
      sid: socket.id,
      namespace: socket.nsp.name,
      epoch,
      generation,
      worker: checkpoint.worker,
      partitions: timeline.partitions,
      since: timeline.since,
      savedAt: backlog?.appliedTo ?? session.suspendedAt ?? checkpoint,
    };
    try {
      return extended(write, this.#encode(session, head));
    } catch (error) {
      const message = `A socket cannot be resumed: its data is not JSON: ${messageOf(error)}`;
      this.parts.logger.warn({ code: "INVALID_PAYLOAD" }, message);
      return extended(write, DELETION);
    }
  }

  #encode(session: Session, head: SessionHead): Pick<Write, "kind" | "fields"> {
    const { socket, timeline, savedData } = session;
    const changes = timeline.takeChanges(this.#followedAfter);
    session.savedData = undefined;
    const data = encodeSessionData(socket.data);
    session.savedData = String(fingerprint64(data));
    if (savedData === undefined) {
      const intervals = timeline.intervals.map((interval) => [interval.id, interval] as const);
      return { kind: "all", fields: encodeSession(head, data, intervals) };
    }
    const newData = savedData === session.savedData ? undefined : data;
    return { kind: "changes", fields: encodeSession(head, newData, changes) };
  }
}
