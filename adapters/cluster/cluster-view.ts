import { EventEmitter } from "node:events";
import { performance } from "node:perf_hooks";
import { Deferred, ignore } from "../base/promises";
import type { Warnings } from "../base/warnings";
import type { HeartbeatMessage, ReportMessage, WorkerReport } from "../protocol/heartbeat";
import { encodeInterest, type InterestMessage } from "../protocol/interest";
import type { Router } from "../routing/router";
import { workerKey, type Sender } from "../transport/broker";
import { Census } from "./census";
import { Heartbeat } from "./heartbeat";
import { InterestTable } from "./interest/interest-table";
import { Markers } from "./markers";
import { Membership } from "./membership";
import { Strangers } from "./strangers";

export interface ViewParts {
  id: string;
  sender: Pick<Sender, "send" | "post" | "probe">;
  router: Pick<Router, "keyToBind">;
  warnings: Pick<Warnings, "once" | "insist">;
  /** Whether this process follows the workers' topics. If not, it sends by keys alone. */
  followsTopics: boolean;
  /** The process's queue has lost its bindings, and must be made anew. */
  deaf(reason: Error): void;
  worker?: {
    report(): WorkerReport;
    /** Absent if it announces nothing. */
    lastChange(): number | undefined;
    isIdle(): boolean;
    answer(question: Extract<InterestMessage, { type: "ask" | "ping" }>): void;
  };
}

export interface ViewEvents {
  /** Once a second. */
  tick: [];
  /** Every live worker has had time to report, since the connections came up. */
  greeted: [];
  /** A worker in a cell, which has been running unknown to this process. */
  overlooked: [worker: string];
}

/** What one process knows of the cluster: which workers there are, what each wants, and whether to rely on that. */
export class ClusterView extends EventEmitter<ViewEvents> {
  readonly membership = new Membership();
  readonly table: InterestTable;
  readonly heartbeat: Heartbeat;
  readonly strangers: Strangers;
  readonly #census: Census;
  readonly #markers: Markers;
  /** It stays set, since a cell whose link is down sends no heartbeats, and its events wait at the broker. */
  #hasSeenCell = false;
  #isConnected = false;
  #loop = performance.eventLoopUtilization();
  #busy = 0;
  #whenSynced: Deferred | undefined;

  constructor(private readonly parts: ViewParts) {
    super();
    const { id, worker } = parts;
    const { membership } = this;
    const send = (to: string, message: InterestMessage): void => {
      if (this.#isConnected) parts.sender.send([workerKey(to)], encodeInterest(message), ignore);
    };
    this.strangers = new Strangers(parts.warnings);
    this.table = new InterestTable({ ...parts, send });
    this.#markers = new Markers((number) => {
      if (this.#isConnected) parts.sender.post(workerKey(id), encodeInterest({ type: "marker", from: id, number }));
    });
    this.heartbeat = new Heartbeat({
      ...parts,
      membership,
      isConnected: () => this.#isConnected,
      tick: () => this.#tick(),
      greeted: () => {
        if (this.#isConnected) this.#census.greeted();
        this.emit("greeted");
      },
      worker: worker && { isIdle: () => worker.isIdle(), report: (isAnswer) => this.#report(worker, isAnswer) },
    });
    this.#census = new Census({
      knows: (other) => other === id || membership.has(other),
      probe: (other, gone) => this.heartbeat.probe(other, gone),
      // One that is unsure is sent everything, which is safe.
      isInformed: () => [...this.table.peers.values()].every(({ applied }) => applied > 0),
    });
    membership.on("left", (other) => {
      this.table.remove(other);
      this.#census.check();
    });
    this.table.on("synced", () => {
      this.#whenSynced?.resolve();
      this.#whenSynced = undefined;
    });
    this.table.on("disagrees", ({ id: other }, room) => this.#warnOfTenantOf(other, room));
  }

  get isConnected(): boolean {
    return this.#isConnected;
  }

  /** Whether a worker's announcement may yet call for something that this process sends now. */
  get followsTopics(): boolean {
    return this.parts.followsTopics && !(this.#hasSeenCell && this.table.peers.size === 0);
  }

  /** Whether the table can be relied on, so that events may be addressed to workers rather than sent by keys. */
  get canAddress(): boolean {
    const { table, parts } = this;
    const isKnown = this.#census.isComplete && !this.heartbeat.isSilent && (table.peers.size > 0 || !!parts.worker);
    return parts.followsTopics && isKnown && !this.#hasSeenCell && !table.hasDisagreement;
  }

  /** Resolves once every worker is known. */
  whenComplete(): Promise<void> {
    return this.#census.whenComplete();
  }

  /** Resolves once this process has read all that the broker had confirmed to anybody at the call. */
  whenRead(): Promise<void> {
    return this.#markers.pass();
  }

  /** Resolves once the table has the room of every `join()` that had resolved, anywhere, at the call. */
  async whenCurrent(): Promise<void> {
    await this.whenRead();
    if (!this.#census.isComplete) await this.whenComplete();
    await this.whenSynced();
  }

  /** Nothing when no worker's snapshot is awaited. */
  whenSynced(): Promise<void> | undefined {
    return this.table.isSynced ? undefined : (this.#whenSynced ??= new Deferred()).promise;
  }

  /** Whether both connections are ready. */
  setConnected(isConnected: boolean): void {
    if (isConnected === this.#isConnected) return;
    this.#isConnected = isConnected;
    this.#census.restart();
    this.table.doubtAll();
    if (!isConnected) return;
    this.heartbeat.greet();
    this.#markers.sendAgain();
  }

  hear(message: HeartbeatMessage): void {
    if (message.type === "goodbye") this.#census.forget(message.id);
    const isNews = message.type === "report" && !this.membership.has(message.worker.id);
    this.heartbeat.hear(message);
    if (message.type === "report" && message.worker.id !== this.parts.id) this.#hearPeer(message, isNews);
  }

  receive(message: InterestMessage): void {
    if (message.type === "marker") return this.#markers.returned(message.number);
    if (message.type === "ask" || message.type === "ping") return this.parts.worker?.answer(message);
    this.table.receive(message);
    if (message.type === "snapshot") this.#census.check();
  }

  #hearPeer(message: ReportMessage, isNews: boolean): void {
    const { change, worker } = message;
    if (!this.membership.has(worker.id)) return;
    if (typeof change !== "number") {
      this.#hasSeenCell = true;
      if (isNews && worker.state !== "starting") this.emit("overlooked", worker.id);
    } else if (this.parts.followsTopics) {
      this.table.heard(worker.id, change);
    }
    if (this.#isConnected) this.#census.hear(message);
  }

  #report(worker: NonNullable<ViewParts["worker"]>, isAnswer: boolean): Omit<ReportMessage, "type" | "hello"> {
    const ids = isAnswer ? this.membership.members.map(({ id }) => id) : undefined;
    // A newcomer that is told of all the workers waits for no other answer, such as that of another version.
    const members = ids && { ids, complete: this.#census.isComplete && !this.strangers.hasWorkers };
    return { worker: worker.report(), change: worker.lastChange(), busy: this.#busy, members };
  }

  #tick(): void {
    const loop = performance.eventLoopUtilization();
    this.#busy = Math.round(100 * performance.eventLoopUtilization(loop, this.#loop).utilization) / 100;
    this.#loop = loop;
    if (this.#isConnected) {
      for (const { id } of this.membership.suspects) this.heartbeat.probe(id, () => this.membership.foundGone(id));
      if (!this.#census.isComplete) this.#census.probeAwaited();
      this.#markers.sendAgain();
      this.strangers.age();
    }
    this.emit("tick");
  }

  #warnOfTenantOf(worker: string, room: string): void {
    const { name } = this.membership.members.find(({ id }) => id === worker)!;
    this.parts.warnings.once(
      "ROUTING_MISMATCH",
      `The worker ${name} and this process have a different tenantOf: they disagree on the room ${JSON.stringify(room)}. ` +
        "Until they agree, events that name no tenant go to every worker",
    );
  }
}
