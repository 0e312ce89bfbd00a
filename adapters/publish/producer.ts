import { extended } from "../base/collections";
import { messageOf, WarrenError } from "../base/errors";
import { ignore, refusal } from "../base/promises";
import type { Warnings } from "../base/warnings";
import type { ClusterView } from "../cluster/cluster-view";
import type { Emitters } from "../cluster/emitters";
import type { Settings } from "../options/connection";
import { encodeCommand, type Command } from "../protocol/command";
import type { JsonEvent } from "../protocol/json-event";
import { jsonPayload, type Payload } from "../protocol/payload";
import { decodeRecord, Flag, RecordEncoder, wholeNamespace, type Target } from "../protocol/record";
import type { Key } from "../routing/keys";
import { TO_EVERYONE, type Router } from "../routing/router";
import { topicOfRoom } from "../routing/topics";
import type { Status } from "../transport/status";
import { Addresser } from "./addresser";
import type { Address, Receipt, Route } from "./batcher";
import { CatchUp } from "./catch-up";
import { LogAppender, type AppenderParts } from "./log-appender";
import { Losses } from "./losses";
import { createOutboxMetrics, type OutboxMetrics } from "./metrics";
import { Outbox, type OutboxParts } from "./outbox";

export interface ProducerParts extends Pick<OutboxParts, "id" | "sender" | "totalOrder"> {
  role: "worker" | "publisher";
  /** These two are absent without the replay log. */
  log: AppenderParts["log"] | undefined;
  faults: AppenderParts["faults"] | undefined;
  emitters?: Pick<Emitters, "emitting">;
  view: ClusterView;
  warnings: Warnings;
  /** A catch-up was incomplete, so a request that is still open may not have reached a worker that it concerns. */
  lostTrack?(): void;
}

/** These commands touch no socket. */
const FOR_WORKER = new Set<Command["type"]>(["serverEmit", "answer", "ack", "missed"]);

/** What `durably` gives for a function that sent nothing. It is told from an unlogged event's by its identity. */
export const NOTHING_SENT: Receipt = Object.freeze({ logged: false });

export function combined(receipts: Receipt[]): Receipt {
  const logged = receipts.every((receipt) => receipt.logged);
  return receipts.some((receipt) => receipt.partial) ? { logged, partial: true } : { logged };
}

/**
 * All that a worker or a publisher sends. Nothing here throws: `io.emit` often passes on what a client sent, and no
 * client may crash a worker. What cannot be sent is counted and reported, and its promise, if there is one, rejects.
 */
export class Producer {
  readonly outbox: Outbox;
  /** The sequence number of a worker's last record that is meant for the log. */
  loggedSequence = 0;
  readonly #router: Router;
  readonly #metrics: OutboxMetrics;
  readonly #records = new RecordEncoder();
  readonly #losses = new Losses();
  #sendStatus: Status = { state: "connecting" };
  #hasTriedInbox = false;
  #heldFor: WarrenError | undefined;
  /** While {@link durably} runs its function. */
  #receipts: Set<Promise<Receipt>> | undefined;

  constructor(
    settings: Settings,
    private readonly parts: ProducerParts,
  ) {
    const { role, view, warnings, log, faults } = parts;
    const metrics = createOutboxMetrics(settings.registry, role === "worker" ? "adapter" : "publisher");
    const shared = { ...parts, metrics, addresser: new Addresser(view) };
    [this.#router, this.#metrics] = [settings.router, metrics];
    this.outbox = new Outbox(settings, {
      ...shared,
      log:
        log &&
        faults &&
        new LogAppender({ ...parts, log, faults, deliversUnlogged: role === "worker" || !settings.requireLog }),
      awaitsReceipts: role === "publisher",
      failed: (error, missed, wasCatchUp) => {
        const targets = missed?.map((record) => decodeRecord(record, 0, record.length, 0));
        if (targets) this.#noteLoss(targets, wasCatchUp);
        warnings.dropped(error);
      },
    });
    const notify = (worker: string, notice: Command): unknown => this.sendTo(worker, notice) || this.#losses.add();
    new CatchUp({ ...shared, outbox: this.outbox, notify });
    view.on("tick", () => this.reportLosses());
  }

  /** Nothing leaves until the process's own queue has been tried, since workers reply to what they get. */
  setStatus(connection: "send" | "receive", status: Status): void {
    if (connection === "send") this.#sendStatus = status;
    else if (this.#hasTriedInbox) return;
    else this.#hasTriedInbox = true;
    this.#updateOutbox();
  }

  /** While there is a reason, events wait as they do in an outage: the broker would confirm what no worker can read. */
  holdFor(reason: WarrenError | undefined): void {
    if (reason?.code === this.#heldFor?.code) return;
    this.#heldFor = reason;
    this.#updateOutbox();
  }

  /** Sends to the workers that hold the target's rooms, or by `route`. */
  send(target: Target, payload: Payload, flags: number, route?: Route): Promise<Receipt> {
    try {
      return this.#add(target, payload, flags, route);
    } catch (error) {
      return this.refuse(error);
    }
  }

  /** Accepts all of the events or none. */
  sendAll(events: readonly JsonEvent[]): Promise<Receipt> {
    try {
      const routed = events.map((event) => {
        const keys = this.#keysOf(event.rooms, event.tenant);
        const flags = event.volatile ? Flag.Volatile | Flag.Transient : 0;
        const record = this.#records.encode(event, jsonPayload(event.event, event.argsJson), flags, keys[0]!);
        const audience = this.#router.audienceOf(event.rooms, event.tenant);
        return {
          keys,
          record,
          address: event.tenant === undefined ? audience : extended(audience, { namesTenant: true }),
        };
      });
      this.outbox.reserve(routed.reduce((bytes, { record }) => bytes + record.length, 0));
      const receipts = new Set(routed.map(({ record, keys, address }) => this.outbox.add(record, keys, address)));
      if (receipts.size === 1) return receipts.values().next().value!;
      const receipt = Promise.all(receipts).then(combined);
      receipt.catch(ignore);
      return receipt;
    } catch (error) {
      return this.refuse(error, events.length);
    }
  }

  /** A command that changes sockets is logged like an event. One that only matters now is `Flag.Transient`. */
  command(target: Target, command: Command, flags = 0): Promise<Receipt> {
    const joins = command.type === "join" ? command.rooms : undefined;
    const receipt = this.#command(target, command, flags, undefined, { joins: joins?.map(topicOfRoom) });
    if (joins) this.#router.widen(joins);
    return receipt;
  }

  /** Sends a request to the workers that hold the target's rooms. While those are not known, it goes to all. */
  request(target: Target, command: Command, sent: Address["sent"]): Promise<Receipt> {
    return this.#command(target, command, Flag.Transient, undefined, { sent });
  }

  /** Sends a transient command to one worker. Returns whether the outbox took it. */
  sendTo(worker: string, command: Command, target = wholeNamespace("/")): boolean {
    // The goodbye that follows answers whatever is asked of a closing worker.
    if (this.outbox.closing) return false;
    const { accepted } = this.outbox;
    void this.#command(target, command, Flag.Transient, { worker });
    return this.outbox.accepted > accepted;
  }

  /** Runs `emit`, and resolves once all that it sent would outlive this process. */
  async durably(emit: () => unknown): Promise<Receipt> {
    const receipt = await this.confirmed(emit);
    if (receipt !== NOTHING_SENT && !receipt.logged) await this.outbox.whenNothingOwed();
    return receipt;
  }

  /** Runs `emit`, and resolves once the broker has all that it sent to other workers. It costs no message of its own. */
  async confirmed(emit: () => unknown): Promise<Receipt> {
    const [outer, own] = [this.#receipts, new Set<Promise<Receipt>>()];
    this.#receipts = own;
    let result;
    try {
      result = emit();
    } finally {
      this.#receipts = outer;
      for (const receipt of own) outer?.add(receipt);
    }
    if (result instanceof Promise) {
      result.catch(ignore);
      throw new WarrenError(
        "INVALID_OPTION",
        "durably() takes a function that emits before it returns, not an async one",
      );
    }
    return own.size === 0 ? NOTHING_SENT : combined(await Promise.all(own));
  }

  /** Counts and reports a call that could not be carried out. Its promise is safe to ignore. */
  refuse(cause: unknown, events = 1): Promise<Receipt> {
    const error = cause instanceof WarrenError ? cause : new WarrenError("INVALID_ROOM", messageOf(cause), { cause });
    this.#metrics.failed(error.code, events);
    this.parts.warnings.dropped(error);
    const refused = refusal<Receipt>(error);
    this.#receipts?.add(refused);
    return refused;
  }

  /** Has workers warn the sockets whose events were dropped here. It happens once a second, and is due before closing. */
  reportLosses(): void {
    if (this.#losses.isEmpty || !this.parts.view.isConnected) return;
    for (const target of this.#losses.take()) {
      const later = (): void => this.#losses.add(target);
      try {
        const notice = encodeCommand(target ? { type: "gap", scoped: true } : { type: "gap" });
        this.#add(target ?? wholeNamespace("/"), notice, Flag.Transient, undefined).catch(later);
      } catch {
        // The outbox is still full.
        later();
      }
    }
  }

  #updateOutbox(): void {
    if (this.#sendStatus.state !== "ready") this.outbox.setStatus(this.#sendStatus);
    else if (this.#heldFor) this.outbox.setStatus({ state: "connecting", error: this.#heldFor });
    else if (this.#hasTriedInbox) this.outbox.setStatus(this.#sendStatus);
  }

  #command(target: Target, command: Command, flags: number, route?: Route, more?: Partial<Address>): Promise<Receipt> {
    try {
      const forWorker = FOR_WORKER.has(command.type) ? Flag.ForWorker : 0;
      return this.#add(target, encodeCommand(command), flags | forWorker, route, more);
    } catch (error) {
      return this.refuse(error);
    }
  }

  #add(target: Target, payload: Payload, flags: number, route?: Route, more?: Partial<Address>): Promise<Receipt> {
    const isLogged = !(flags & Flag.Transient);
    try {
      const keys = route || more?.sent ? TO_EVERYONE : this.#keysOf(target.rooms);
      const audience = route ? undefined : this.#router.audienceOf(target.rooms);
      const record = this.#records.encode(target, payload, flags, keys[0]!);
      const receipt = this.outbox.add(record, route ?? keys, audience && more ? extended(more, audience) : audience);
      if (isLogged) this.loggedSequence = this.outbox.accepted;
      if (isLogged && audience) this.parts.emitters?.emitting(audience.id?.logs ?? keys, audience.topics);
      this.#receipts?.add(receipt);
      return receipt;
    } catch (error) {
      // An emit after `close()` comes too late to be promised, and must not fail the recoveries of a whole deploy.
      if (isLogged && !this.outbox.closing) this.#noteRefused(target, route);
      throw error;
    }
  }

  /** A worker's own sockets still get a record that was refused, so other sockets have a gap, and the log a hole. */
  #noteRefused(target: Target, route: Route | undefined): void {
    const { role, faults } = this.parts;
    if (role === "publisher") return;
    if (route) return "privateLog" in route ? faults?.unlogged([route.privateLog], route.partition) : undefined;
    this.#losses.add(target);
    faults?.unlogged(this.#router.audienceOf(target.rooms).id?.logs ?? this.#keysOf(target.rooms));
  }

  #keysOf(rooms: readonly string[], tenant?: string): readonly Key[] {
    const isUnsafe = tenant === undefined && this.parts.view.table.hasDisagreement;
    return isUnsafe ? TO_EVERYONE : this.#router.keysToSend(rooms, tenant);
  }

  /** A publisher's caller gets a rejection, and can send again. `io.emit` has no way to tell its caller. */
  #noteLoss(targets: Target[], wasCatchUp: boolean): void {
    if (this.parts.role === "publisher" && !wasCatchUp) return;
    for (const target of targets) this.#losses.add(target);
  }
}
