import { EventEmitter } from "node:events";
import { hostname } from "node:os";
import { gauge } from "../base/metrics";
import { CombinedStatus, type Status } from "../amqp/status";
import { ReplayLog } from "../redis/replay-log";
import { EVERYONE, nameOfKey } from "../routing/keys";
import { newSenderId } from "../wire/batch";
import { messageOf, WarrenError } from "../base/errors";
import type { WorkerReport } from "../wire/heartbeat";
import { within } from "../base/promises";
import { Warnings } from "../base/warnings";
import type { WireRecord } from "../wire/record";
import { Laggards } from "./delivery/laggards";
import { Writer } from "./delivery/writer";
import { Downlink } from "./downlink";
import type { GapReason } from "./gap";
import { Intake } from "./intake";
import { createCounters, type Counters } from "./metrics";
import type { AdapterSettings } from "./options";
import { Pulse } from "./pulse";
import { Questions } from "./questions";
import { Traffic } from "./traffic";
import { Uplink } from "./uplink";

export interface AdapterEvents {
  /** The connection to the broker has changed. */
  status: [status: Status];
  /** This worker's sockets may have missed events, and have been sent `warren:gap`. */
  gap: [gap: { reason: GapReason }];
  /** Something that this worker emitted was refused or given up. */
  dropped: [error: WarrenError];
}

/** What a worker adds to its own report. */
export interface Description {
  name: string;
  draining: boolean;
  away: number;
  legacy: number;
}

/** The Socket.IO side of a worker, as the cluster side sees it. */
export interface Local {
  dispatch(record: WireRecord, sender: string, stamp: number): number;
  countSockets(): number;
  tellGap(reason: GapReason): void;
  epochChanged(): void;
}

const CLOSE_FLUSH_MS = 2000;
const GOODBYE_MS = 250;

/** One worker's place in the cluster, which all of its namespaces share. It builds the parts and connects them. */
export class ClusterNode extends EventEmitter<AdapterEvents> {
  readonly id = newSenderId();
  readonly status = new CombinedStatus(["send", "receive", "peers"]);
  readonly counters: Counters;
  readonly log: ReplayLog | undefined;
  readonly writer: Writer;
  readonly intake: Intake;
  readonly uplink: Uplink;
  readonly downlink: Downlink;
  readonly pulse: Pulse;
  readonly questions: Questions;
  readonly traffic: Traffic;
  readonly #description: Description = { name: hostname(), draining: false, away: 0, legacy: 0 };
  readonly #warnings: Warnings;

  constructor(
    readonly settings: AdapterSettings,
    private readonly local: Local,
  ) {
    super();
    const { id } = this;
    this.#warnings = new Warnings(settings.logger);
    const counters = (this.counters = createCounters(settings.registry));
    const log = (this.log = ReplayLog.open(settings, id));
    const laggards = new Laggards(settings.maxBacklogBytes, (backlogBytes) => {
      counters.evictions.inc();
      this.#warnings.log("SLOW_CLIENT", `Disconnected a client that was ${backlogBytes} bytes behind`);
    });
    this.writer = new Writer(settings.flushIntervalMs, laggards, counters);
    this.questions = new Questions(settings.cell);
    this.traffic = new Traffic(settings.router);
    this.intake = new Intake({
      id,
      counters,
      dispatch: (record, sender, stamp) => local.dispatch(record, sender, stamp),
      failed: (error) => (error instanceof WarrenError ? this.#rejected(error) : this.#listenerFailed(error)),
      epochChanged: () => local.epochChanged(),
      mustWait: () => this.writer.saturated,
    });
    this.uplink = new Uplink(settings, {
      id,
      log,
      destinationOf: (key) => this.pulse.roster.destinationOf(key),
      status: (status) => this.#setStatus("send", status),
      dropped: (error) => this.#warnings.dropped(error, this),
    });
    this.downlink = new Downlink(settings, {
      id,
      log,
      counters,
      intake: this.intake,
      status: (status) => this.#setStatus("receive", status),
      heard: () => this.pulse.heardSomething(),
      heartbeat: (heartbeat) => this.pulse.hear(heartbeat),
      keysChanged: () => this.pulse.changed(),
      rejected: (error) => this.#rejected(error),
      gap: (reason) => this.gap(reason),
    });
    this.pulse = new Pulse({
      id,
      cell: settings.cell,
      sender: this.uplink.sender,
      report: () => this.report(),
      isConnected: () => this.#isConnected,
      isIdle: () => this.intake.idle,
      tick: () => {
        this.traffic.roll();
        if (this.#isConnected) this.uplink.admitLosses();
      },
      peersKnown: () => void this.#finishStarting(),
      deaf: () => this.downlink.inbox.rebuild(new Error("the queue no longer receives this worker's own heartbeats")),
    });
    this.pulse.roster.on("left", (peer) => this.questions.peerLeft(peer));
    this.status.on("change", (status) => this.emit("status", status));
    this.#registerGauges();
  }

  describe(description: Partial<Description>): void {
    const before = this.#description.name + this.#description.draining;
    Object.assign(this.#description, description);
    if (before !== this.#description.name + this.#description.draining) this.pulse.changed();
  }

  report(): WorkerReport {
    const { name, draining, away, legacy } = this.#description;
    const { state } = this.status.current;
    return {
      id: this.id,
      name,
      cell: this.settings.cell,
      state: draining ? "draining" : state === "ready" || state === "blocked" ? state : "starting",
      routing: this.settings.routing,
      replay: this.log !== undefined,
      keys: this.downlink.bindings.bound.map(nameOfKey),
      sockets: this.local.countSockets(),
      away,
      legacy,
      ...this.traffic.latest,
    };
  }

  gap(reason: GapReason): void {
    if (this.status.current.state === "closed") return;
    this.counters.gaps.inc({ reason });
    this.settings.logger.warn({ reason }, "Sockets may have missed events, and have been told");
    this.local.tellGap(reason);
    this.emit("gap", { reason });
  }

  /** Sends what is left, says goodbye, and lets go. The queue and its bindings end with the connection. */
  async close(lastWrites: Promise<unknown> | undefined): Promise<void> {
    this.writer.flushAll();
    if (this.#isConnected) this.uplink.admitLosses();
    await Promise.all([this.uplink.outbox.close(CLOSE_FLUSH_MS), lastWrites]);
    await within(GOODBYE_MS, this.pulse.stop());
    this.questions.close();
    await Promise.all([this.uplink.sender.close(), this.downlink.close(), this.log?.close()]);
  }

  get #isConnected(): boolean {
    return this.status.of("send").state === "ready" && this.status.of("receive").state === "ready";
  }

  #setStatus(part: "send" | "receive", status: Status): void {
    this.status.set(part, status);
    if (this.#isConnected) this.pulse.greet();
    // Under an alarm no heartbeat gets through, and waiting for one would keep a working worker from starting.
    if (status.state === "blocked") void this.#finishStarting();
  }

  async #finishStarting(): Promise<void> {
    await this.downlink.sequencer?.catchUp().catch(() => undefined);
    this.status.set("peers", { state: "ready" });
    this.pulse.changed();
  }

  #rejected(error: unknown): void {
    const code = error instanceof WarrenError ? error.code : "MALFORMED_MESSAGE";
    this.counters.dropped.inc({ reason: code.toLowerCase().replaceAll("_", "-") });
    this.#warnings.log(code, `Dropped a message from the broker: ${messageOf(error)}`);
  }

  #listenerFailed(error: unknown): void {
    this.counters.dropped.inc({ reason: "listener-failed" });
    const trace = error instanceof Error ? error.stack : messageOf(error);
    this.#warnings.insist("LISTENER_FAILED", `An exception cut short another process's event or command: ${trace}`);
  }

  #registerGauges(): void {
    const { log, status, settings } = this;
    const { registry } = settings;
    const { bindings } = this.downlink;
    const is = (...states: Status["state"][]): number => Number(states.includes(status.current.state));
    gauge(registry, "warren_bound_keys", "Prefix keys bound to this worker's queue", () => bindings.bound.length);
    gauge(registry, "warren_sockets", "Connected sockets, in all namespaces", () => this.local.countSockets());
    gauge(registry, "warren_peers", "Other live workers of this cell", () => this.pulse.peers.length);
    gauge(registry, "warren_broker_up", "1 while the worker receives from the broker", () => is("ready", "blocked"));
    gauge(registry, "warren_broker_blocked", "1 while a broker alarm blocks publishing", () => is("blocked"));
    if (!log) return;
    gauge(registry, "warren_log_up", "1 while the replay log is in reach", () => Number(log.up));
    gauge(registry, "warren_log_window_seconds", "The least history that the size limit leaves a bound key", () =>
      log.shortestWindow([EVERYONE, ...bindings.bound]).catch(() => 0),
    );
  }
}
