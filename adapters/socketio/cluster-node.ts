import { EventEmitter } from "node:events";
import { hostname } from "node:os";
import { setImmediate as nextTurn } from "node:timers/promises";
import type { Namespace, Server, Socket } from "socket.io";
import type { WarrenError } from "../base/errors";
import { metricsOn } from "../base/metrics";
import { within } from "../base/promises";
import { checkServer, optionsOf } from "../delivery/internals";
import { Migration } from "../migration/migration";
import type { AdapterSettings } from "../options/adapter";
import type { GapReason } from "../protocol/gap";
import type { WorkerReport } from "../protocol/heartbeat";
import type { Receipt } from "../publish/batcher";
import { Recovery } from "../recovery/recovery";
import { recoveryWindowOf } from "../recovery/window";
import { nameOfKey } from "../routing/keys";
import { warnOfOutages } from "../transport/outage-warning";
import { CombinedStatus, type Status } from "../transport/status";
import { NamespaceAdapter, type AdapterParts } from "./adapter";
import { createMigratingAdapter } from "./migrating-adapter";
import { buildWorkerParts, type WorkerParts } from "./worker-parts";

export interface AdapterEvents {
  /** The connection to the broker has changed. */
  status: [status: Status];
  /** This worker's sockets may have missed events, and have been sent `warren:gap`. */
  gap: [gap: { reason: GapReason }];
  /** Something that this worker emitted was refused or given up. */
  dropped: [error: WarrenError];
}

/** What a worker adds to its own report. */
export type Description = Pick<WorkerReport, "name" | "away" | "legacy"> & { draining: boolean };

/** Where a node stands among those of one `createAdapter()`. */
export interface Siblings {
  hasGauges: boolean;
  /** Whether it is the first of those that are open. */
  isFirstServer: () => boolean;
}

const CLOSE_FLUSH_MS = 2000;
const GOODBYE_MS = 250;
/** How long a start waits to know what the other workers want, and a close for their last announcements. */
const ANNOUNCEMENTS_MS = 500;

/** One worker's place in the cluster. It starts and stops the parts, and reports on them. No event passes it. */
export class ClusterNode extends EventEmitter<AdapterEvents> {
  readonly status = new CombinedStatus(["send", "receive", "peers"]);
  readonly #description: Description = { name: hostname(), draining: false, away: 0, legacy: 0 };
  readonly #parts: WorkerParts;
  readonly #migration: Migration | undefined;
  readonly #connections = new CombinedStatus(["send", "receive"]);
  #server: Server | undefined;
  #recovery: Recovery | undefined;
  #closed: Promise<void> | undefined;
  #saidGoodbye = false;

  constructor(
    readonly settings: AdapterSettings,
    { hasGauges, isFirstServer }: Siblings,
  ) {
    super();
    this.#parts = buildWorkerParts(settings, {
      events: this,
      status: (part, status) => this.#setStatus(part, status),
      report: () => this.report(),
      epochChanged: (partition) => this.#recovery?.epochChanged(partition),
      takenOver: (socket, generation) => this.#recovery?.takenOver(socket, generation),
    });
    this.#migration =
      settings.migration && new Migration(settings.migration, { ...this.#parts, isFirstServer }, settings.registry);
    this.#parts.view.once("greeted", () => void this.#finishStarting());
    this.#parts.view.strangers.on("admission", (status) => {
      this.status.set("peers", status);
      if (status.state === "ready") this.#parts.view.heartbeat.changed();
    });
    this.status.on("change", (status) => this.emit("status", status));
    warnOfOutages(this.status, settings.logger, () => this.listenerCount("status") > 0);
    if (hasGauges) this.#registerGauges();
  }

  get replays(): boolean {
    return this.#recovery !== undefined && (this.#migration?.areSessionsWhole(this.#server!) ?? true);
  }

  peers(): WorkerReport[] {
    if (this.#saidGoodbye) return [];
    const { id: own, view } = this.#parts;
    return view.membership.workers.filter(({ id, cell }) => id !== own && cell === this.settings.cell);
  }

  flushed(): Promise<void> {
    return this.#parts.producer.outbox.flushed();
  }

  durably(emit: () => unknown): Promise<Receipt> {
    if (this.#migration?.sendVia === "old") {
      this.#parts.warnings.once(
        "NOT_DURABLE",
        'With sendVia "old", durably() cannot wait for what the old adapter sends',
      );
    }
    return this.#parts.producer.durably(emit);
  }

  /** The largest share of its time that a ready peer is at work. */
  busiestPeer(): number {
    const { membership } = this.#parts.view;
    return Math.max(0, ...this.peers().map(({ id, state }) => (state === "ready" ? membership.busyShareOf(id) : 0)));
  }

  isOverdue(worker: string): boolean {
    return this.#parts.view.membership.isOverdue(worker);
  }

  confirmed(emit: () => unknown): Promise<Receipt> {
    return this.#parts.producer.confirmed(emit);
  }

  whenReplayed(socket: Socket): Promise<void> | undefined {
    return this.#recovery?.whenReplayed(socket);
  }

  addNamespace(nsp: Namespace): NamespaceAdapter {
    this.#serve(nsp.server);
    const { namespaces } = this.#parts;
    const parts: AdapterParts = {
      ...this.#parts,
      limits: this.settings.limits,
      recovery: this.#recovery,
      countPeers: () => this.peers().length,
      closed: async () => {
        // `io.close()` closes every namespace in one go. The others' sockets may still emit as they leave.
        await Promise.resolve();
        if (nsp.name === "/") await this.close();
        else if (namespaces.get(nsp.name) === adapter.local) namespaces.delete(nsp.name);
      },
    };
    const adapter = this.#migration
      ? createMigratingAdapter(nsp, parts, this.#migration)
      : new NamespaceAdapter(nsp, parts);
    namespaces.set(nsp.name, adapter.local);
    return adapter;
  }

  describe(description: Partial<Description>): void {
    const before = this.#description.name + this.#description.draining;
    Object.assign(this.#description, description);
    if (before !== this.#description.name + this.#description.draining) this.#parts.view.heartbeat.changed();
  }

  report(): WorkerReport {
    const { name, draining, away, legacy } = this.#description;
    const { id, log, bindings, traffic, view } = this.#parts;
    const strangers = view.strangers.current;
    const { state } = this.status.current;
    return {
      id,
      name,
      cell: this.settings.cell,
      state: draining ? "draining" : state === "ready" || state === "blocked" ? state : "starting",
      routing: this.settings.routing,
      replay: log !== undefined,
      ...(log && log.partitions.length > 1 && { partitions: log.partitions.length }),
      keys: bindings.bound.map(nameOfKey),
      sockets: this.#countSockets(),
      away,
      legacy,
      ...traffic.latest,
      ...(this.#migration && { migration: this.#migration.report() }),
      ...(strangers.length > 0 && { strangers }),
    };
  }

  /** Sends what is left, says goodbye, and lets go. The queue and its bindings end with the connection. */
  close(): Promise<void> {
    return (this.#closed ??= this.#close());
  }

  async #close(): Promise<void> {
    const { scheduler, producer, view, requests, consumer, interest, sender, log, faults, emitters } = this.#parts;
    const sessionsSaved = this.#recovery?.close();
    const oldAdaptersClosed = this.#migration?.close();
    scheduler.flushAll();
    await within(CLOSE_FLUSH_MS, this.#finishWork());
    requests.close();
    producer.reportLosses();
    await Promise.all([producer.outbox.close(CLOSE_FLUSH_MS), sessionsSaved]);
    this.#saidGoodbye = true;
    emitters?.close();
    void faults?.tell();
    await within(GOODBYE_MS, view.heartbeat.stop());
    interest.close();
    await Promise.all([sender.close(), consumer.close(), log?.close(), oldAdaptersClosed]);
  }

  /** A `disconnect` handler may ask the others and then emit, and a worker that has just joined may be owed an emit. */
  async #finishWork(): Promise<void> {
    const { requests, view } = this.#parts;
    do {
      await requests.whenIdle();
      await nextTurn();
      // The close may have given up on this loop by now, so its timer must not hold the process.
      if (view.canAddress) await within(ANNOUNCEMENTS_MS, view.whenCurrent(), { ref: false });
    } while (requests.whenIdle());
  }

  #serve(server: Server): void {
    if (this.#server === server) return;
    this.#server = server;
    const { log, follower, faults, producer, warnings } = this.#parts;
    checkServer(server, warnings);
    const options = optionsOf(server).connectionStateRecovery;
    // Sessions are kept by the adapter that carries the events.
    if (!options || this.#migration?.sendVia === "old") return;
    const windowMs = recoveryWindowOf(options.maxDisconnectionDuration);
    if (!log || !follower || !faults) {
      const cause = this.settings.redisUrl ? "while replay is false" : "without redisUrl";
      return warnings.once("RECOVERY_OFF", `connectionStateRecovery is set, but no client can resume ${cause}`);
    }
    // Socket.IO's default lets whoever has a session's id resume it unchecked, even after its user was locked out.
    options.skipMiddlewares = false;
    const { router, logger } = this.settings;
    this.#recovery = new Recovery(
      { ...this.#parts, log, follower, faults, outbox: producer.outbox, router, logger },
      windowMs,
    );
  }

  #setStatus(part: "send" | "receive", status: Status): void {
    const { producer, view, announcer } = this.#parts;
    producer.setStatus(part, status);
    const before = this.#connections.current.state;
    this.#connections.set(part, status);
    const { state } = this.#connections.current;
    // The heartbeat goes first, since senders hear only workers that they know.
    view.setConnected(state === "ready");
    if (state !== before) announcer?.setState(state);
    this.status.set(part, status);
    // Under an alarm no heartbeat gets through, and waiting for one would keep a working worker from starting.
    if (status.state === "blocked") void this.#finishStarting();
  }

  async #finishStarting(): Promise<void> {
    const { follower, view } = this.#parts;
    await follower?.start();
    if (view.isConnected) await within(ANNOUNCEMENTS_MS, view.whenComplete(), { ref: false });
    view.strangers.greeted();
  }

  #countSockets(): number {
    let count = 0;
    for (const { nsp } of this.#parts.namespaces.values()) count += nsp.sockets.size;
    return count;
  }

  #registerGauges(): void {
    const { log, bindings, interest, producer } = this.#parts;
    const { observe } = metricsOn(this.settings.registry);
    const is = (...states: Status["state"][]): number => Number(states.includes(this.status.current.state));
    observe("warren_bound_keys", "Prefix keys bound to this worker's queue", () => bindings.bound.length);
    observe("warren_interest_rooms", "Rooms that this worker announces one by one", () => interest.announcedRooms);
    observe(
      "warren_interest_fallback_keys",
      "Shared keys that it holds whole, being past a bound",
      () => interest.fallbackKeys,
    );
    observe("warren_narrow_routing", "1 while it addresses its emits to workers", () =>
      Number(producer.outbox.addresses),
    );
    observe("warren_sockets", "Connected sockets, in all namespaces", () => this.#countSockets());
    observe("warren_peers", "Other live workers of this cell", () => this.peers().length);
    observe("warren_broker_up", "1 while the worker receives from the broker", () => is("ready", "blocked"));
    observe("warren_broker_blocked", "1 while a broker alarm blocks publishing", () => is("blocked"));
    if (!log) return;
    observe("warren_log_up", "1 while all of the replay log is in reach", () => Number(log.isUp));
    observe("warren_log_window_seconds", "The least history that the size limit leaves a bound key", () =>
      log.shortestWindow(bindings.bound).catch(() => 0),
    );
    observe("warren_log_bytes", "What the whole cluster's logs hold, in steps of 16 KiB", () => log.total("bytes"));
    observe("warren_log_evictions", "Logs that the limit on them all has emptied, in the whole cluster", () =>
      log.total("evictions"),
    );
  }
}
