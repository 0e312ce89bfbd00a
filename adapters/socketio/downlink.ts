import { Bindings } from "../amqp/bindings";
import { workerKey, type Inbox } from "../amqp/broker";
import type { Status } from "../amqp/status";
import type { ReplayLog } from "../redis/replay-log";
import { EVERYONE, keyNamed, nameOfKey, type Key } from "../routing/keys";
import { decodeBatch, isBatch, type Sequence } from "../wire/batch";
import { decodeHeartbeat, HEARTBEAT_KEY, type Heartbeat } from "../wire/heartbeat";
import { parseJsonEvents } from "../wire/json-event";
import { jsonPayload } from "../wire/payload";
import { within } from "../base/promises";
import { Flag, type WireRecord } from "../wire/record";
import type { GapReason } from "./gap";
import type { Arrival, Intake } from "./intake";
import type { Counters } from "./metrics";
import type { AdapterSettings } from "./options";
import { Sequencer } from "./recovery/sequencer";

export interface DownlinkParts {
  id: string;
  log: ReplayLog | undefined;
  intake: Intake;
  counters: Counters;
  status(status: Status): void;
  /** Any message at all has arrived. */
  heard(): void;
  heartbeat(heartbeat: Heartbeat): void;
  keysChanged(): void;
  rejected(error: unknown): void;
  gap(reason: GapReason): void;
}

/** A slow Redis delays a join by no more than this. */
const FOLLOW_TIMEOUT_MS = 250;

/** All that a worker receives: its queue, the keys bound to it, and the way from a message to the intake. */
export class Downlink {
  readonly bindings: Bindings;
  readonly sequencer: Sequencer | undefined;
  readonly inbox: Inbox;
  #wasReady = false;
  /** Joins that have timed out and whose keys are still not bound. */
  #lateBinds = 0;
  #lateSince = 0;
  #interruptedAt: number | undefined;

  constructor(
    private readonly settings: AdapterSettings,
    private readonly parts: DownlinkParts,
  ) {
    const { id, log, intake, counters } = parts;
    this.sequencer = log && new Sequencer(log, intake, () => parts.gap("log-incomplete"));
    this.bindings = new Bindings(settings.unbindDelayMs, {
      wanted: (key, wanted) => (wanted ? this.sequencer?.follow(key) : this.sequencer?.unfollow(key)),
      changed: (_key, bound) => {
        (bound ? counters.binds : counters.unbinds).inc();
        parts.keysChanged();
      },
    });
    const routingKeys = [nameOfKey(EVERYONE), workerKey(id), HEARTBEAT_KEY];
    this.inbox = settings.broker.openInbox(
      { role: "worker", id, routingKeys, maxBytes: settings.maxQueueBytes },
      {
        opened: (binder) => this.bindings.attach(binder),
        message: (message, routingKey, done) => this.#receive(message, routingKey, done),
        overflowed: () => {
          counters.dropped.inc({ reason: "queue-overflow" });
          void this.#makeUpFor("queue-overflow", performance.now());
        },
        status: (status) => this.#onStatus(status),
      },
    );
  }

  /** Nothing when these keys' events reach this worker already. Otherwise a promise that always resolves. */
  whenReceiving(keys: Iterable<Key>): Promise<unknown> | undefined {
    let waits: Promise<unknown>[] | undefined;
    for (const key of keys) {
      const bound = this.bindings.whenBound(key);
      const followed = this.sequencer?.whenFollowed(key);
      if (bound) (waits ??= []).push(this.#awaitBind(bound));
      if (followed) (waits ??= []).push(within(FOLLOW_TIMEOUT_MS, followed));
    }
    return waits && Promise.all(waits);
  }

  close(): Promise<void> {
    this.sequencer?.close();
    this.bindings.close();
    return this.inbox.close();
  }

  /** A join that gives up on a stalled connection misses events, even if that connection never ends. */
  async #awaitBind(bound: Promise<void>): Promise<void> {
    if ((await within(this.settings.joinTimeoutMs, bound)) || this.#interruptedAt !== undefined) return;
    if (this.#lateBinds++ === 0) this.#lateSince = performance.now();
    void bound.then(() => {
      // An outage that has begun meanwhile is made up for when it ends.
      if (--this.#lateBinds > 0 || this.#interruptedAt !== undefined) return;
      void this.#makeUpFor("broker-outage", this.#lateSince);
    });
  }

  #onStatus(status: Status): void {
    if (status.state !== "ready") {
      this.bindings.detach();
      // Before the first connection too: a join that has timed out promises events which nothing brings.
      if (this.#wasReady || status.error) this.#interruptedAt ??= performance.now();
    } else {
      // Only now, so that a client which reloads its state on a gap misses nothing after that.
      if (this.#interruptedAt !== undefined) void this.#makeUpFor("broker-outage", this.#interruptedAt);
      this.#wasReady = true;
      this.#interruptedAt = undefined;
    }
    this.parts.status(status);
  }

  async #makeUpFor(reason: GapReason, noticedAt: number): Promise<void> {
    if (!this.sequencer || !(await this.sequencer.heal(noticedAt))) this.parts.gap(reason);
  }

  #receive(message: Buffer, routingKey: string, done: () => void): void {
    this.parts.heard();
    try {
      if (routingKey === HEARTBEAT_KEY) return this.#receiveHeartbeat(message, done);
      this.parts.counters.messages.inc();
      if (!isBatch(message)) return this.#admit({ records: this.#readJson(message, routingKey), done });
      const { records, sender, serial, emittedAt, sequence } = decodeBatch(message);
      // Its sender cannot reach Redis, and this worker may be the first to get there.
      if (sequence === "failed" && sender !== this.parts.id) this.parts.log?.noteLapse();
      this.#admit({ records, sender, serial, emittedAt, done }, sequence === "failed" ? undefined : sequence);
    } catch (error) {
      this.parts.rejected(error);
      done();
    }
  }

  #receiveHeartbeat(message: Buffer, done: () => void): void {
    const heartbeat = decodeHeartbeat(message);
    if (heartbeat.type === "goodbye") {
      // Behind the answers that the worker sent before it left.
      this.#admit({ records: [], done: () => (this.parts.heartbeat(heartbeat), done()) });
    } else {
      this.parts.heartbeat(heartbeat);
      done();
    }
  }

  #admit(arrival: Arrival, sequence?: Sequence): void {
    if (this.sequencer) this.sequencer.accept(arrival, sequence);
    else this.parts.intake.push(arrival);
  }

  #readJson(message: Buffer, routingKey: string): WireRecord[] {
    const key = keyNamed(routingKey) ?? EVERYONE;
    return parseJsonEvents(message, this.settings.limits).map(({ namespace, rooms, except, event, argsJson }) => {
      return { namespace, rooms, except, ...jsonPayload(event, argsJson), flags: Flag.Transient, key };
    });
  }
}
