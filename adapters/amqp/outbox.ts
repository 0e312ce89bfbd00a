import { nameOfKey, type Key } from "../routing/keys";
import { TO_EVERYONE } from "../routing/router";
import { encodeBatch } from "../wire/batch";
import { WarrenError } from "../base/errors";
import type { LogWriter } from "../wire/log-entry";
import { within } from "../base/promises";
import { Warnings } from "../base/warnings";
import { isCommand, isTransient } from "../wire/record";
import { Batcher, type Draft, type Receipt, type Route } from "./batcher";
import type { Outcome, Sender } from "./broker";
import { Linger } from "./linger";
import { logDrafts } from "./log-drafts";
import type { Settings } from "./options";
import type { OutboxMetrics } from "./outbox-metrics";
import type { Status } from "./status";

export interface OutboxParts {
  id: string;
  sender: Sender;
  log: LogWriter | undefined;
  metrics: OutboxMetrics;
  totalOrder: boolean;
  destinationOf(key: Key): string;
  /** Records that were accepted have been given up. `missed`: some were not transient, and the log lacks them. */
  failed?(error: WarrenError, missed: boolean): void;
}

/** Sent and not yet confirmed. These bound amqplib's buffer, and the work done in one turn of the event loop. */
const MAX_UNCONFIRMED_BYTES = 4 * 1024 * 1024;
const MAX_UNCONFIRMED_BATCHES = 256;
/** Keeps one append short, since Redis does nothing else meanwhile. */
const MAX_APPEND_BYTES = 512 * 1024;
const MAX_APPEND_BATCHES = 256;
/** A record is stored once for each of its keys. With more keys than this it goes to everyone, and is stored once. */
const MAX_LOGGED_KEYS = 8;
const EXPIRY_CHECK_MS = 100;
const LOGGED: Receipt = Object.freeze({ logged: true });
const NOT_LOGGED: Receipt = Object.freeze({ logged: false });

/**
 * Takes records to the broker: batched, logged, sent in order, and sent again after a reconnect.
 * Every record that it accepts is confirmed or rejected within the publish timeout.
 */
export class Outbox {
  readonly #batcher: Batcher;
  readonly #linger: Linger;
  readonly #warnings: Warnings;
  /** A batch passes through these four in turn. */
  readonly #unlogged: Draft[] = [];
  #appending: Draft[] = [];
  #unsent: Draft[] = [];
  readonly #unconfirmed = new Set<Draft>();

  #bytes = 0;
  #unconfirmedBytes = 0;
  #accepted = 0;
  #sealed = 0;
  #lastStamp = 0;
  #appended: Promise<void> = Promise.resolve();
  /** A chain through every sealed batch, so that `flushed` costs the same however many are waiting. */
  #allSettled: Promise<void> = Promise.resolve();
  #status: Status = { state: "connecting" };
  /** Counts outages, so that the outcome of a batch from an earlier connection is known for one. */
  #connection = 0;
  #expiryTimer: NodeJS.Timeout | undefined;
  #closing = false;

  constructor(
    private readonly settings: Settings,
    private readonly parts: OutboxParts,
  ) {
    this.#warnings = new Warnings(settings.logger);
    this.#linger = new Linger(settings.lingerMs, () => this.#flush());
    this.#batcher = new Batcher({
      totalOrder: parts.totalOrder,
      timeoutMs: settings.publishTimeoutMs,
      destinationOf: (key) => parts.destinationOf(key),
      sealed: (draft) => {
        draft.serial = this.#sealed + 1;
        this.#sealed += draft.records.length;
        parts.metrics.bytes.inc(draft.bytes);
        const { promise } = draft.receipt;
        this.#allSettled = this.#allSettled.then(() => promise).then(ignore, ignore);
        (parts.log ? this.#unlogged : this.#unsent).push(draft);
      },
    });
  }

  /** How many records it has accepted. With total order, that is the serial of the latest. */
  get serial(): number {
    return this.#accepted;
  }

  get closing(): boolean {
    return this.#closing;
  }

  /** Throws unless `bytes` more would be accepted. */
  reserve(bytes: number): void {
    if (this.#closing) throw new WarrenError("CLOSED", "Nothing can be sent after close()");
    if (this.#bytes + bytes > this.settings.maxOutboxBytes) {
      throw new WarrenError(
        "BUFFER_FULL",
        `The outbox is at its limit of ${this.settings.maxOutboxBytes} bytes (the broker is ${this.#status.state}); await flushed() to keep pace`,
      );
    }
  }

  /** Throws when the record is refused at once. The promise may be ignored. */
  add(record: Buffer, route: Route): Promise<Receipt> {
    this.reserve(record.length);
    this.#bytes += record.length;
    this.#accepted++;
    if (this.parts.log && "length" in route && route.length > MAX_LOGGED_KEYS) route = TO_EVERYONE;
    const draft = this.#batcher.add(record, route);
    // Someone is usually waiting for a command, or for its answer.
    if (draft.isFull || isCommand(record)) this.#linger.hurry();
    else this.#linger.added();
    this.#expiryTimer ??= setInterval(() => this.#expire(), EXPIRY_CHECK_MS);
    return draft.receipt.promise;
  }

  /** Resolves once everything accepted so far has been confirmed or given up. */
  flushed(): Promise<void> {
    this.#flush();
    return this.#allSettled;
  }

  /** Resolves, once all that was accepted so far has been through the log, with the last stamp that any of it got. */
  async logged(): Promise<number> {
    this.#flush();
    const drafts = [...this.#appending, ...this.#unlogged];
    const earlier = this.#lastStamp;
    const last = drafts.at(-1);
    while (last && (this.#appending.includes(last) || this.#unlogged.includes(last))) await this.#appended;
    return drafts.reduce((stamp, draft) => lastStampOf(draft) || stamp, earlier);
  }

  setStatus(status: Status): void {
    this.#status = status;
    if (status.state === "ready") this.#send();
    else if (status.state !== "blocked") this.#takeBack();
  }

  /** Refuses new records, waits up to `timeoutMs` for the others, and rejects what is left. */
  async close(timeoutMs: number): Promise<void> {
    this.#closing = true;
    await within(timeoutMs, this.flushed());
    this.#status = { state: "closed" };
    const error = new WarrenError("CLOSED", "It was closed before the broker confirmed the event");
    this.#takeBack();
    const left = [...this.#unsent.splice(0), ...this.#appending, ...this.#unlogged.splice(0)];
    this.#appending = [];
    for (const draft of left) this.#finish(draft, error);
    clearInterval(this.#expiryTimer);
  }

  #flush(): void {
    this.#batcher.sealAll();
    this.#append();
    this.#send();
  }

  #append(): void {
    const { log, id } = this.parts;
    if (!log || this.#appending.length > 0 || this.#unlogged.length === 0) return;
    let bytes = 0;
    const over = this.#unlogged.findIndex(
      (draft, i) => i > 0 && ((bytes += draft.bytes) > MAX_APPEND_BYTES || i === MAX_APPEND_BATCHES),
    );
    this.#appending = this.#unlogged.splice(0, over === -1 ? Infinity : over);
    this.#appended = logDrafts(log, id, this.#appending).then(() => {
      for (const draft of this.#appending.splice(0)) this.#afterAppend(draft);
      this.#send();
      this.#append();
    });
  }

  #afterAppend(draft: Draft): void {
    this.#lastStamp = lastStampOf(draft) || this.#lastStamp;
    if (draft.sequence === "failed") {
      if (this.settings.requireLog) {
        return this.#finish(draft, new WarrenError("LOG_UNAVAILABLE", "Redis is out of reach, and requireLog is set"));
      }
      this.parts.metrics.unlogged.inc(draft.records.length);
    }
    if ("privateLog" in draft.routes[0]!) this.#finish(draft);
    else this.#unsent.push(draft);
  }

  #send(): void {
    if (this.#status.state !== "ready") return;
    let sent = 0;
    for (const draft of this.#unsent) {
      if (this.#unconfirmedBytes >= MAX_UNCONFIRMED_BYTES || this.#unconfirmed.size >= MAX_UNCONFIRMED_BATCHES) break;
      sent++;
      this.#unconfirmed.add(draft);
      this.#unconfirmedBytes += draft.bytes;
      this.#transmit(draft);
    }
    this.#unsent.splice(0, sent);
  }

  #transmit(draft: Draft): void {
    const connection = this.#connection;
    const { serial, emittedAt, sequence, records, routes, keys } = draft;
    const route = routes[0]!;
    const routingKeys = "routingKey" in route ? [route.routingKey] : Array.from(keys, nameOfKey);
    const message = encodeBatch({ sender: this.parts.id, serial, emittedAt, sequence }, records);
    this.parts.sender.send(routingKeys, message, (outcome) => {
      // A lost batch stays unconfirmed until the change of status takes it back.
      if (connection === this.#connection && outcome !== "lost") this.#settle(draft, outcome);
    });
  }

  #settle(draft: Draft, outcome: Exclude<Outcome, "lost">): void {
    if (!this.#unconfirmed.delete(draft)) return;
    this.#unconfirmedBytes -= draft.bytes;
    if (outcome === "partial") this.#notePartial(draft);
    this.#finish(draft, outcome === "oversize" ? oversize() : undefined);
    if (this.#unsent.length > 0 && this.#unconfirmed.size <= MAX_UNCONFIRMED_BATCHES / 2) this.#send();
  }

  /**
   * This is no failure: a worker whose queue is gone finds that out and makes up for it. RabbitMQ 4.2 keeps the queues
   * of a node for as long as it is down, so a rejection would fail every publish on their keys until it is back.
   */
  #notePartial({ records }: Draft): void {
    this.parts.metrics.partial.inc(records.length);
    this.#warnings.log("QUEUE_DOWN", "The broker could not take events to a queue: a worker or a broker node has gone");
  }

  /** What was not confirmed goes out again first. Workers know a repeat by its serial. */
  #takeBack(): void {
    this.#connection++;
    this.#unsent = [...this.#unconfirmed, ...this.#unsent];
    this.#unconfirmed.clear();
    this.#unconfirmedBytes = 0;
  }

  #expire(): void {
    const now = performance.now();
    const expired = [...this.#unconfirmed].filter((draft) => draft.deadline <= now);
    for (const draft of expired) {
      this.#unconfirmed.delete(draft);
      this.#unconfirmedBytes -= draft.bytes;
    }
    const { state, error: cause } = this.#status;
    const giveUp = (drafts: Draft[], reason: string): void => {
      const message = `The broker did not confirm within ${this.settings.publishTimeoutMs} ms: ${reason}`;
      for (const draft of drafts) this.#finish(draft, new WarrenError("PUBLISH_TIMEOUT", message, { cause }));
    };
    const brokerFault = cause?.message ?? (state === "ready" ? "it does not answer" : `it is ${state}`);
    giveUp(expired.concat(takeExpired(this.#unsent, now)), brokerFault);
    giveUp(takeExpired(this.#unlogged, now), "the event was still waiting for Redis, which is slow");
    if (expired.length > 0) this.#send();
    if (this.#bytes === 0) {
      clearInterval(this.#expiryTimer);
      this.#expiryTimer = undefined;
    }
  }

  #finish(draft: Draft, error?: WarrenError): void {
    const { metrics } = this.parts;
    const logged = typeof draft.sequence === "object";
    this.#bytes -= draft.bytes;
    metrics.bytes.dec(draft.bytes);
    if (error) {
      metrics.failed(error.code, draft.records.length);
      draft.receipt.reject(error);
      this.parts.failed?.(error, !logged && !draft.records.every(isTransient));
    } else {
      if (draft.keys.size > 0) metrics.published.inc(draft.records.length);
      if (this.#bytes === 0) this.#linger.confirmed();
      draft.receipt.resolve(logged ? LOGGED : NOT_LOGGED);
    }
  }
}

function ignore(): void {}

function takeExpired(drafts: Draft[], now: number): Draft[] {
  const firstLive = drafts.findIndex((draft) => draft.deadline > now);
  return drafts.splice(0, firstLive === -1 ? Infinity : firstLive);
}

function oversize(): WarrenError {
  return new WarrenError("PAYLOAD_TOO_LARGE", "The event's batch is over the broker's max_message_size");
}

function lastStampOf({ sequence, records }: Draft): number {
  return typeof sequence === "object" ? sequence.stamp + records.length - 1 : 0;
}
