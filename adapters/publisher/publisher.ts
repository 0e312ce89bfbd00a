import { EventEmitter } from "node:events";
import type { Receipt } from "../amqp/batcher";
import { wasRouted, type Inbox, type Sender } from "../amqp/broker";
import { OutboxMetrics } from "../amqp/outbox-metrics";
import { MIB, resolveSettings, type ConnectionOptions, type Settings } from "../amqp/options";
import { Outbox } from "../amqp/outbox";
import { HEARTBEAT_INTERVAL_MS, Roster, UNHEARD_BEATS_TO_DEAF } from "../amqp/roster";
import { CombinedStatus, type Status } from "../amqp/status";
import { ReplayLog } from "../redis/replay-log";
import { newSenderId } from "../wire/batch";
import { messageOf, WarrenError } from "../base/errors";
import { decodeHeartbeat, encodeHeartbeat, HEARTBEAT_KEY, type WorkerReport } from "../wire/heartbeat";
import type { JsonEvent } from "../wire/json-event";
import { oneOf } from "../base/option-checks";
import { jsonPayload, type Parser } from "../wire/payload";
import { refusal } from "../base/promises";
import { Warnings } from "../base/warnings";
import { RecordEncoder } from "../wire/record";
import { EVERYBODY, Operator, type AnyEvents, type Dispatch, type EventsMap } from "./operator";

export interface PublisherOptions extends ConnectionOptions {
  /** `"total"` keeps order across tenants too, in smaller batches. Default `"tenant"`. */
  ordering?: "tenant" | "total";
  /** The workers' custom Socket.IO parser, for values that only it can carry. */
  parser?: Parser;
}

export interface PublisherEvents {
  /** The connection to the broker has changed. */
  status: (status: Status) => void;
  /** A call was refused, or a batch of events given up. Their promises are rejected too. */
  dropped: (error: WarrenError) => void;
}

/** How long `close` waits for confirms. */
const CLOSE_TIMEOUT_MS = 5000;
/** Two in a row, so that at least one whole heartbeat interval was silent. */
const SILENT_INTERVALS_TO_POLL = 2;

/** Emits to sockets from a process that holds none. */
export class Publisher<
  Events extends EventsMap = AnyEvents,
  ServerEvents extends EventsMap = AnyEvents,
> extends Operator<Events, ServerEvents> {
  readonly #settings: Settings;
  readonly #status = new CombinedStatus(["send", "receive"]);
  readonly #records = new RecordEncoder();
  readonly #roster = new Roster();
  readonly #metrics: OutboxMetrics;
  readonly #log: ReplayLog | undefined;
  readonly #sender: Sender;
  readonly #outbox: Outbox;
  readonly #inbox: Inbox;
  readonly #rosterTimer: NodeJS.Timeout;
  readonly #events = new EventEmitter();
  readonly #warnings: Warnings;
  readonly #disagreements = new Set<string>();
  #silentIntervals = 0;
  #unheardPolls = 0;
  #closed: Promise<void> | undefined;

  constructor(options: PublisherOptions) {
    const settings = resolveSettings(options);
    const totalOrder = oneOf("ordering", options.ordering, ["tenant", "total"]) === "total";
    const { broker, router, limits, exchange } = settings;
    const dispatch: Dispatch = {
      limits,
      parser: options.parser,
      send: (target, payload, flags) => {
        const keys = router.keysToSend(target.rooms);
        return this.#outbox.add(this.#records.encode(target, payload, flags, keys[0]!), keys);
      },
      refuse: (error) => this.#refuse(error, 1),
      widen: (rooms) => router.widen(rooms),
    };
    super(dispatch, EVERYBODY);

    const id = newSenderId();
    this.#settings = settings;
    this.#warnings = new Warnings(settings.logger);
    this.#metrics = new OutboxMetrics(settings.registry, "publisher");
    this.#log = ReplayLog.open(settings, id);
    this.#sender = broker.openSender(`${exchange} publisher ${id}`, (status) => {
      this.#outbox.setStatus(status);
      this.#status.set("send", status);
    });
    this.#outbox = new Outbox(settings, {
      id,
      totalOrder,
      sender: this.#sender,
      log: this.#log,
      metrics: this.#metrics,
      destinationOf: (key) => this.#roster.destinationOf(key),
      failed: (error) => this.#warnings.dropped(error, this.#events),
    });
    this.#inbox = broker.openInbox(
      { role: "publisher", id, routingKeys: [HEARTBEAT_KEY], maxBytes: MIB },
      {
        message: (message, _key, done) => {
          this.#hear(message);
          done();
        },
        status: (status) => {
          this.#unheardPolls = 0;
          this.#status.set("receive", status);
        },
      },
    );
    this.#status.on("change", (status) => {
      if (status.state === "ready") this.#poll();
      this.#events.emit("status", status);
    });
    this.#roster.on("joined", (worker) => this.#checkAgreement(worker));
    this.#rosterTimer = setInterval(() => this.#ageRoster(), HEARTBEAT_INTERVAL_MS).unref();
  }

  /** Sends events that `parseJsonEvents` has checked. Either all are accepted or none is. */
  publish(events: JsonEvent | readonly JsonEvent[]): Promise<Receipt> {
    const list: readonly JsonEvent[] = "event" in events ? [events] : events;
    try {
      const routed = list.map((event) => {
        const keys = this.#settings.router.keysToSend(event.rooms, event.tenant);
        return { keys, record: this.#records.encode(event, jsonPayload(event.event, event.argsJson), 0, keys[0]!) };
      });
      this.#outbox.reserve(routed.reduce((bytes, { record }) => bytes + record.length, 0));
      const receipts = new Set(routed.map(({ record, keys }) => this.#outbox.add(record, keys)));
      if (receipts.size === 1) return receipts.values().next().value!;
      const receipt = Promise.all(receipts).then((all) => ({ logged: all.every(({ logged }) => logged) }));
      receipt.catch(() => undefined);
      return receipt;
    } catch (error) {
      return this.#refuse(error, list.length);
    }
  }

  /** Optional, since events wait for the connection. Rejects when the broker refuses the settings. */
  ready(): Promise<void> {
    return this.#status.ready();
  }

  /** Resolves once everything emitted so far has been confirmed or rejected: back-pressure for a loop. */
  flushed(): Promise<void> {
    return this.#outbox.flushed();
  }

  status(): Status {
    return this.#status.current;
  }

  on<Name extends keyof PublisherEvents>(event: Name, listener: PublisherEvents[Name]): this {
    this.#events.on(event, listener);
    return this;
  }

  off<Name extends keyof PublisherEvents>(event: Name, listener: PublisherEvents[Name]): this {
    this.#events.off(event, listener);
    return this;
  }

  /** The live workers of every cell, from their heartbeats. */
  workers(): WorkerReport[] {
    return this.#roster.workers;
  }

  /** Waits up to five seconds for what was emitted, rejects the rest, and releases the connections. */
  close(): Promise<void> {
    return (this.#closed ??= this.#close());
  }

  async #close(): Promise<void> {
    clearInterval(this.#rosterTimer);
    await this.#outbox.close(CLOSE_TIMEOUT_MS);
    await Promise.all([this.#sender.close(), this.#inbox.close(), this.#log?.close()]);
  }

  #refuse(cause: unknown, events: number): Promise<Receipt> {
    const error = cause instanceof WarrenError ? cause : new WarrenError("INVALID_ROOM", messageOf(cause), { cause });
    this.#metrics.failed(error.code, events);
    this.#warnings.dropped(error, this.#events);
    return refusal(error);
  }

  #ageRoster(): void {
    this.#roster.age();
    if (++this.#silentIntervals < SILENT_INTERVALS_TO_POLL || this.status().state !== "ready") return;
    // Silence may be a deleted exchange, or a broker alarm, of which only a connection that publishes is told.
    if (this.#unheardPolls < UNHEARD_BEATS_TO_DEAF) this.#poll();
    else this.#inbox.rebuild(new Error("the queue no longer receives this publisher's own heartbeats"));
  }

  #poll(): void {
    this.#sender.send([HEARTBEAT_KEY], encodeHeartbeat({ type: "poll" }), (outcome) => {
      if (wasRouted(outcome)) this.#unheardPolls++;
    });
  }

  #hear(message: Buffer): void {
    this.#silentIntervals = this.#unheardPolls = 0;
    try {
      this.#roster.hear(decodeHeartbeat(message));
    } catch (error) {
      this.#settings.logger.debug({}, `Ignored a heartbeat: ${messageOf(error)}`);
    }
  }

  #checkAgreement({ name, routing, replay }: WorkerReport): void {
    if (replay && !this.#log) {
      this.#warnOnce(
        "LOG_UNAVAILABLE",
        `The worker ${name} has the replay log, but this publisher has no redisUrl: its events cannot be replayed`,
      );
    }
    if (routing === "broadcast" && this.#settings.routing === "prefix") {
      this.#warnOnce(
        "ROUTING_MISMATCH",
        `The worker ${name} has routing "broadcast" and this publisher "prefix": switch workers first, publishers second`,
      );
    }
  }

  #warnOnce(code: WarrenError["code"], message: string): void {
    if (this.#disagreements.has(code)) return;
    this.#disagreements.add(code);
    this.#warnings.insist(code, message);
  }
}

/** Connects in the background: events can be emitted at once. Throws on a bad option. */
export function createPublisher<Events extends EventsMap = AnyEvents, ServerEvents extends EventsMap = AnyEvents>(
  options: PublisherOptions,
): Publisher<Events, ServerEvents> {
  return new Publisher(options);
}
