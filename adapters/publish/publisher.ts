import { EventEmitter } from "node:events";
import { hostname } from "node:os";
import { messageOf, type WarrenError } from "../base/errors";
import { oneOf } from "../base/option-checks";
import { ownOptions } from "../base/own-options";
import { within } from "../base/promises";
import { Warnings } from "../base/warnings";
import { ClusterView } from "../cluster/cluster-view";
import { LogFaults } from "../cluster/log-faults";
import { Requests } from "../cluster/requests";
import { CONNECTION_OPTIONS, MIB, resolveSettings, type ConnectionOptions, type Settings } from "../options/connection";
import { decodeBatch, isBatch, newSenderId, type Batch } from "../protocol/batch";
import { decodeCommand } from "../protocol/command";
import { decodeHeartbeat, HEARTBEAT_KEY, type Stranger, type WorkerReport } from "../protocol/heartbeat";
import { decodeInterest, INTEREST_KEY, isInterestMessage } from "../protocol/interest";
import type { JsonEvent } from "../protocol/json-event";
import { decodeNotice, NOTICE_KEY, type LogFault } from "../protocol/notice";
import { Kind, type Parser } from "../protocol/payload";
import { OtherVersion } from "../protocol/versions";
import { ReplayLog } from "../recovery/replay-log";
import { workerKey, type Inbox, type Sender } from "../transport/broker";
import { warnOfOutages } from "../transport/outage-warning";
import { CombinedStatus, type Status } from "../transport/status";
import type { Receipt } from "./batcher";
import { HistoryGate } from "./history-gate";
import { EVERYBODY, Operator, type AnyEvents, type EventsMap } from "./operator";
import { Producer } from "./producer";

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
const LAST_NOTICE_MS = 1000;
/** How long a start waits to know what the workers want. Until then, events go by keys. */
const CENSUS_TIMEOUT_MS = 1000;
/** Room for the workers' snapshots. */
const MAX_QUEUE_BYTES = 32 * MIB;

/** Emits to sockets from a process that holds none. */
export class Publisher<
  Events extends EventsMap = AnyEvents,
  ServerEvents extends EventsMap = AnyEvents,
> extends Operator<Events, ServerEvents> {
  readonly #status: CombinedStatus<"connections" | "peers">;
  readonly #events: EventEmitter;
  readonly #view: ClusterView;
  readonly #log: ReplayLog | undefined;
  readonly #faults: LogFaults | undefined;
  readonly #producer: Producer;
  readonly #gate: HistoryGate;
  readonly #requests: Requests;
  readonly #sender: Sender;
  readonly #inbox: Inbox;
  #closed: Promise<void> | undefined;

  constructor(given: PublisherOptions) {
    const options = ownOptions(given, { ...CONNECTION_OPTIONS, ordering: true, parser: true });
    const settings = resolveSettings(options);
    const totalOrder = oneOf("ordering", options.ordering, ["tenant", "total"]) === "total";
    const id = newSenderId();
    const connections = new CombinedStatus(["send", "receive"]);
    const status = new CombinedStatus(["connections", "peers"]);
    const events = new EventEmitter();
    const warnings = new Warnings(settings.logger, events);
    // Apart from the others, so that a warning of the same code about one event does not stand in for these.
    const mismatches = new Warnings(settings.logger);
    const log = ReplayLog.open(settings, id);
    const reportOn = (connection: "send" | "receive") => (now: Status) => {
      producer.setStatus(connection, now);
      connections.set(connection, now);
    };
    const sender = settings.broker.openSender(`${settings.exchange} publisher ${id}`, reportOn("send"));
    const deaf = (reason: Error): void => this.#inbox.rebuild(reason);
    const { router, narrow } = settings;
    const view = new ClusterView({ id, sender, router, warnings: mismatches, followsTopics: narrow, deaf });
    const name = (): string => `a publisher on ${hostname()} (pid ${process.pid})`;
    const faults = log && new LogFaults({ id, name, marksForOthers: false, log, sender, view });
    const producer: Producer = new Producer(settings, {
      id,
      sender,
      log,
      faults,
      view,
      warnings,
      totalOrder,
      role: "publisher",
      lostTrack: (): void => requests.abandonOpen(),
    });
    const gate = new HistoryGate(settings, producer, totalOrder);
    const afterCatchUps = (task: () => void): void => producer.outbox.betweenBatches(task);
    const requests = new Requests({ id, cell: "", view, producer, afterCatchUps });
    super({ limits: settings.limits, parser: options.parser, gate, requests }, EVERYBODY);
    [this.#gate, this.#requests] = [gate, requests];
    [this.#status, this.#events, this.#view] = [status, events, view];
    [this.#log, this.#faults, this.#producer, this.#sender] = [log, faults, producer, sender];

    const hear = (message: Buffer, key: string, done: () => void): void => {
      view.heartbeat.heardSomething();
      try {
        if (key === NOTICE_KEY) faults?.hear(decodeNotice(message));
        else if (isInterestMessage(message)) view.receive(decodeInterest(message));
        else if (isBatch(message)) hearAnswers(decodeBatch(message), requests);
        else view.hear(decodeHeartbeat(message));
      } catch (error) {
        if (error instanceof OtherVersion) view.strangers.hear(error);
        else settings.logger.debug({}, `Ignored a message from the broker: ${messageOf(error)}`);
      }
      done();
    };
    const routingKeys = [workerKey(id), ...(narrow ? [INTEREST_KEY] : []), HEARTBEAT_KEY];
    if (faults) routingKeys.push(NOTICE_KEY);
    this.#inbox = settings.broker.openInbox(
      { role: "publisher", id, routingKeys, maxBytes: MAX_QUEUE_BYTES },
      { message: hear, status: reportOn("receive") },
    );
    connections.on("change", (now) => {
      view.setConnected(now.state === "ready");
      status.set("connections", now);
      // Under an alarm no poll gets through, so there is no answer to wait for.
      if (now.state === "blocked") view.strangers.greeted();
      if (now.state === "ready") void this.#awaitWorkers();
    });
    view.strangers.on("admission", (now) => {
      producer.holdFor(now.error);
      status.set("peers", now);
    });
    status.on("change", (now) => events.emit("status", now));
    warnOfOutages(status, settings.logger, () => events.listenerCount("status") > 0);
    view.membership.on("joined", (worker) => checkAgreement(worker, settings, mismatches));
  }

  /** Sends events that `parseJsonEvents` has checked. Either all are accepted or none is. */
  publish(events: JsonEvent | readonly JsonEvent[]): Promise<Receipt> {
    return this.#gate.sendAll("event" in events ? [events] : events);
  }

  /** Optional, since events wait for the connection. Rejects when the broker refuses the settings. */
  ready(): Promise<void> {
    return this.#status.ready();
  }

  /** Resolves once everything emitted so far has been confirmed or rejected: back-pressure for a loop. */
  flushed(): Promise<void> {
    const flush = (): Promise<void> => this.#producer.outbox.flushed();
    return this.#gate.whenPassed()?.then(flush) ?? flush();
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
    return this.#view.membership.workers;
  }

  /** The processes that cannot use the replay log, this one included, each with the reason. It takes `redisUrl`. */
  logFaults(): LogFault[] {
    return this.#faults?.current ?? [];
  }

  /** The processes of another version that this publisher hears. Each worker's report has those that it hears. */
  strangers(): Stranger[] {
    return this.#view.strangers.current;
  }

  /** Waits up to five seconds for what was emitted, rejects the rest, and releases the connections. */
  close(): Promise<void> {
    return (this.#closed ??= this.#close());
  }

  async #awaitWorkers(): Promise<void> {
    await within(CENSUS_TIMEOUT_MS, this.#view.whenComplete(), { ref: false });
    if (this.#view.isConnected) this.#view.strangers.greeted();
  }

  async #close(): Promise<void> {
    const kept = this.#gate.stop();
    if (kept) await kept;
    this.#producer.reportLosses();
    await this.#producer.outbox.close(CLOSE_TIMEOUT_MS);
    this.#requests.close();
    if (this.#faults) await within(LAST_NOTICE_MS, this.#faults.tell());
    await Promise.all([
      this.#view.heartbeat.stop(),
      this.#sender.close(),
      this.#inbox.close(),
      this.#log?.close(),
      this.#gate.close(),
    ]);
  }
}

/** Workers answer a publisher only to say that they have passed its barrier. */
function hearAnswers({ sender, records }: Batch, requests: Requests): void {
  for (const record of records) {
    const command = record.kind === Kind.Command ? decodeCommand(record) : undefined;
    if (command?.type === "answer") requests.handleAnswer(sender, command.id, command.value);
  }
}

function checkAgreement({ name, routing, replay }: WorkerReport, own: Settings, warnings: Warnings): void {
  if (replay && !own.replay) {
    const lack = own.redisUrl ? "replay turned off" : "no redisUrl";
    const fault = `has the replay log, but this publisher has ${lack}: its events cannot be replayed`;
    warnings.once("LOG_UNAVAILABLE", `The worker ${name} ${fault}`);
  }
  if (routing === "broadcast" && own.routing === "prefix") {
    const fault = 'has routing "broadcast" and this publisher "prefix": switch workers first, publishers second';
    warnings.once("ROUTING_MISMATCH", `The worker ${name} ${fault}`);
  }
}

/** Connects in the background: events can be emitted at once. Throws on a bad option. */
export function createPublisher<Events extends EventsMap = AnyEvents, ServerEvents extends EventsMap = AnyEvents>(
  options: PublisherOptions,
): Publisher<Events, ServerEvents> {
  return new Publisher(options);
}
