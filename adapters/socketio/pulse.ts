import { wasRouted, workerKey, type Sender } from "../amqp/broker";
import { HEARTBEAT_INTERVAL_MS, Roster, UNHEARD_BEATS_TO_DEAF } from "../amqp/roster";
import { encodeBatch } from "../wire/batch";
import { encodeHeartbeat, HEARTBEAT_KEY, type Heartbeat, type WorkerReport } from "../wire/heartbeat";
import { Deferred } from "../base/promises";

export interface PulseParts {
  id: string;
  cell: string;
  sender: Sender;
  report(): WorkerReport;
  /** Whether both connections work, so that heartbeats can be sent and heard. */
  isConnected(): boolean;
  /** Whether the worker has nothing left to do, so that silence means that nothing arrives. */
  isIdle(): boolean;
  /** Called once in each interval, before the report. */
  tick(): void;
  peersKnown(): void;
  deaf(): void;
}

/** Peers get this long to answer a hello, counted from when the worker hears it itself. */
const HELLO_ANSWER_MS = 200;
/** Changes are announced ahead of the next heartbeat, but no more often than this. */
const CHANGE_DELAY_MS = 100;
/** A worker that has not heard this many of its own heartbeats asks the broker whether its queue is still bound. */
const OVERDUE_BEATS_TO_PROBE = 2;

/** A worker's heartbeat: it tells others of itself, learns of its peers, and proves that it can still hear. */
export class Pulse {
  /** Workers of every cell, this one included. */
  readonly roster = new Roster();
  readonly #timer = setInterval(() => this.#beat(), HEARTBEAT_INTERVAL_MS).unref();
  #changeTimer: NodeJS.Timeout | undefined;
  #helloTimer: NodeJS.Timeout | undefined;
  /** Confirmed heartbeats since any message arrived, and since one of its own did. */
  #unheardBeats = 0;
  #overdueBeats = 0;
  #heardItself = false;
  #stopped = false;

  constructor(private readonly parts: PulseParts) {}

  get peers(): WorkerReport[] {
    if (this.#stopped) return [];
    return this.roster.workers.filter(({ id, cell }) => id !== this.parts.id && cell === this.parts.cell);
  }

  /** To be called whenever the connections have come up. */
  greet(): void {
    this.#unheardBeats = this.#overdueBeats = 0;
    this.#report(true);
  }

  changed(): void {
    this.#changeTimer ??= setTimeout(() => this.#report(false), CHANGE_DELAY_MS).unref();
  }

  heardSomething(): void {
    this.#unheardBeats = 0;
  }

  hear(heartbeat: Heartbeat): void {
    this.roster.hear(heartbeat);
    if (heartbeat.type === "poll") this.#report(false);
    if (heartbeat.type !== "report") return;
    if (heartbeat.worker.id === this.parts.id) {
      this.#heardItself = true;
      this.#overdueBeats = 0;
      this.#helloTimer ??= setTimeout(() => this.parts.peersKnown(), HELLO_ANSWER_MS);
    } else if (heartbeat.hello) {
      this.#report(false);
    }
  }

  /** Tells the peers not to wait for this worker. Resolves once the broker has that, or cannot take it. */
  async stop(): Promise<void> {
    this.#stopped = true;
    clearInterval(this.#timer);
    clearTimeout(this.#changeTimer);
    clearTimeout(this.#helloTimer);
    const sent = new Deferred<unknown>();
    this.parts.sender.send([HEARTBEAT_KEY], encodeHeartbeat({ type: "goodbye", id: this.parts.id }), sent.resolve);
    await sent.promise;
  }

  #beat(): void {
    this.parts.tick();
    // Cut off, it cannot tell who has died. Questions then time out, rather than succeed with part of the answer.
    if (this.#heardItself) this.roster.age();
    this.#heardItself = false;
    if (!this.parts.isConnected()) return;
    if (!this.parts.isIdle()) this.#unheardBeats = 0;
    if (this.#unheardBeats >= UNHEARD_BEATS_TO_DEAF) return this.parts.deaf();
    if (this.#overdueBeats >= OVERDUE_BEATS_TO_PROBE) this.#probe();
    this.#report(false, () => {
      this.#unheardBeats++;
      this.#overdueBeats++;
    });
  }

  /**
   * Other messages prove nothing: the heartbeats may wait behind them, or the exchange was made anew and they come on
   * a key bound since. Only the broker knows which.
   */
  #probe(): void {
    const { id, sender } = this.parts;
    const nothing = encodeBatch({ sender: id, serial: 0, emittedAt: 0, sequence: undefined }, []);
    sender.probe?.(workerKey(id), nothing, () => {
      if (this.#overdueBeats >= OVERDUE_BEATS_TO_PROBE && this.parts.isConnected()) this.parts.deaf();
    });
  }

  #report(hello: boolean, confirmed?: () => void): void {
    clearTimeout(this.#changeTimer);
    this.#changeTimer = undefined;
    if (this.#stopped || !this.parts.isConnected()) return;
    const message = encodeHeartbeat({ type: "report", worker: this.parts.report(), hello });
    this.parts.sender.send([HEARTBEAT_KEY], message, (outcome) => wasRouted(outcome) && confirmed?.());
  }
}
