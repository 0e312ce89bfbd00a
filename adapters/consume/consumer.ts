import { within } from "../base/promises";
import type { Warnings } from "../base/warnings";
import type { BindingTable } from "../cluster/binding-table";
import type { ClusterView } from "../cluster/cluster-view";
import type { Announcer } from "../cluster/interest/announcer";
import type { LocalInterest } from "../cluster/interest/local-interest";
import type { GapReporter } from "../delivery/gap-reporter";
import type { LocalNamespace } from "../delivery/local-namespace";
import type { Counters } from "../delivery/metrics";
import type { AdapterSettings } from "../options/adapter";
import { decodeBatch, isBatch } from "../protocol/batch";
import type { GapReason } from "../protocol/gap";
import { decodeHeartbeat, HEARTBEAT_KEY } from "../protocol/heartbeat";
import { decodeInterest, INTEREST_KEY, isInterestMessage } from "../protocol/interest";
import { parseJsonEvents } from "../protocol/json-event";
import type { Placement } from "../protocol/log-header";
import { decodeNotice, NOTICE_KEY, type Notice } from "../protocol/notice";
import { jsonPayload } from "../protocol/payload";
import { Flag, type WireRecord } from "../protocol/record";
import { OtherVersion } from "../protocol/versions";
import { EVERYONE, keyNamed, nameOfKey } from "../routing/keys";
import { workerKey, type Inbox } from "../transport/broker";
import type { Status } from "../transport/status";
import type { Dispatcher } from "./dispatcher";
import type { Inbound } from "./inbound";
import { JoinGate } from "./join-gate";
import type { LogFollower } from "./log-follower";
import type { RecentJoins } from "./recent-joins";

export interface ConsumerParts {
  id: string;
  /** These two are absent without the replay log. */
  follower: Pick<LogFollower, "accept" | "heal" | "close"> | undefined;
  notices: { hear(notice: Notice): void } | undefined;
  namespaces: ReadonlyMap<string, Pick<LocalNamespace, "recipients">>;
  bindings: Pick<BindingTable, "attach" | "detach" | "whenBound" | "close">;
  interest: Pick<LocalInterest, "keyOf" | "holdingOf">;
  /** These two are absent in a cell. */
  announcer: Pick<Announcer, "whenAnnounced" | "requestSync" | "outageEnded"> | undefined;
  joins: RecentJoins | undefined;
  dispatcher: Pick<Dispatcher, "push" | "reject">;
  view: Pick<ClusterView, "heartbeat" | "strangers" | "table" | "hear" | "receive" | "followsTopics">;
  counters: Pick<Counters, "messages" | "dropped" | "holds">;
  gaps: Pick<GapReporter, "toAll" | "toRooms" | "to">;
  warnings: Pick<Warnings, "insist">;
  status(status: Status): void;
}

const NOT_KEPT =
  'An event with "keep" came straight from the exchange. It is delivered but not kept: send it through the gateway or a publisher';

/** A slow Redis delays a join by no more than this. */
const WATCH_TIMEOUT_MS = 250;

/** A worker's queue: it decodes what arrives, and has sockets told when something may not have. */
export class Consumer {
  readonly inbox: Inbox;
  readonly #gate: JoinGate | undefined;
  #wasReady = false;
  /** Joins that have timed out and whose keys are still not bound. */
  #lateBinds = 0;
  #lateSince = 0;
  #interruptedAt: number | undefined;

  constructor(
    private readonly settings: Pick<AdapterSettings, "broker" | "limits" | "maxQueueBytes" | "joinTimeoutMs">,
    private readonly parts: ConsumerParts,
  ) {
    const { id, bindings, counters, announcer, joins, view } = parts;
    this.#gate =
      announcer &&
      joins &&
      new JoinGate({
        joins,
        recipients: (target) => parts.namespaces.get(target.namespace)?.recipients(target) ?? [],
        requestSync: (sender, gone) => {
          counters.holds.inc();
          announcer.requestSync(sender, gone);
        },
        pass: (inbound, header) => this.#admit(inbound, header),
        missed: (target) => parts.gaps.to("late-join", target),
      });
    const routingKeys = [
      nameOfKey(EVERYONE),
      workerKey(id),
      ...(view.followsTopics ? [INTEREST_KEY] : []),
      ...(parts.notices ? [NOTICE_KEY] : []),
      HEARTBEAT_KEY,
    ];
    this.inbox = settings.broker.openInbox(
      { role: "worker", id, routingKeys, maxBytes: settings.maxQueueBytes },
      {
        opened: (binder) => bindings.attach(binder),
        message: (message, routingKey, done) => this.#receive(message, routingKey, done),
        overflowed: () => {
          counters.dropped.inc({ reason: "queue-overflow" });
          view.table.doubtAll();
          void this.#healOrReport("queue-overflow", performance.now());
        },
        status: (status) => this.#onStatus(status),
      },
    );
  }

  /** Nothing when every sender reaches these rooms' members already. Otherwise a promise that always resolves. */
  whenReceiving(rooms: ReadonlySet<string> | readonly string[]): Promise<unknown> | undefined {
    const { interest, bindings, announcer } = this.parts;
    let waits: Map<Promise<void>, Promise<unknown>> | undefined;
    const wait = (what: Promise<void> | undefined, bounded: (what: Promise<void>) => Promise<unknown>): void => {
      if (what && !waits?.has(what)) (waits ??= new Map()).set(what, bounded(what));
    };
    for (const room of rooms) {
      const holding = interest.holdingOf(room);
      wait(bindings.whenBound(interest.keyOf(room)), (bound) => this.#awaitBind(bound));
      wait(holding && announcer?.whenAnnounced(holding.change), (sent) => this.#awaitAnnouncement(sent, rooms));
      wait(holding?.watch?.pending, (watched) => within(WATCH_TIMEOUT_MS, watched));
    }
    return waits && Promise.all(waits.values());
  }

  close(): Promise<void> {
    this.parts.follower?.close();
    this.parts.bindings.close();
    return this.inbox.close();
  }

  /** A join that gives up on a stalled connection misses events, even if that connection never ends. */
  async #awaitBind(bound: Promise<void>): Promise<void> {
    if ((await within(this.settings.joinTimeoutMs, bound)) || this.#interruptedAt !== undefined) return;
    if (this.#lateBinds++ === 0) this.#lateSince = performance.now();
    void bound.then(() => {
      // An outage that has begun meanwhile is dealt with when it ends.
      if (--this.#lateBinds > 0 || this.#interruptedAt !== undefined) return;
      void this.#healOrReport("broker-outage", this.#lateSince);
    });
  }

  /** Once such a join has resolved, a sender may emit and exit without having heard of it. The log makes up for that. */
  async #awaitAnnouncement(sent: Promise<void>, rooms: Iterable<string>): Promise<void> {
    const { bindings, interest, follower, gaps } = this.parts;
    if ((await within(this.settings.joinTimeoutMs, sent)) || follower || this.#interruptedAt !== undefined) return;
    // Those whose key is late as well are told with the bind.
    const late = [...rooms].filter((room) => !bindings.whenBound(interest.keyOf(room)));
    void sent.then(() => gaps.toRooms("late-join", late));
  }

  #onStatus(status: Status): void {
    if (status.state !== "ready") {
      this.parts.bindings.detach();
      // Also before the first connection, since sockets may have joined rooms whose events are being missed.
      if (this.#wasReady || status.error) this.#interruptedAt ??= performance.now();
    } else {
      // Only now, so that a client which reloads its state on a gap misses nothing after that.
      if (this.#interruptedAt !== undefined) {
        this.parts.announcer?.outageEnded();
        void this.#healOrReport("broker-outage", this.#interruptedAt);
      }
      this.#wasReady = true;
      this.#interruptedAt = undefined;
    }
    this.parts.status(status);
  }

  /** Takes what the broker lost from the log. If that cannot be done, sockets are told. */
  async #healOrReport(reason: GapReason, noticedAt: number): Promise<void> {
    const { follower, gaps } = this.parts;
    if (follower) await follower.heal(reason, noticedAt);
    else gaps.toAll(reason);
  }

  #receive(message: Buffer, routingKey: string, done: () => void): void {
    this.parts.view.heartbeat.heardSomething();
    try {
      if (routingKey === HEARTBEAT_KEY) return this.#receiveHeartbeat(message, done);
      if (routingKey === NOTICE_KEY) {
        this.parts.notices?.hear(decodeNotice(message));
        return done();
      }
      if (isBatch(message)) return this.#receiveBatch(message, done);
      if (isInterestMessage(message)) {
        this.parts.view.receive(decodeInterest(message));
        return done();
      }
      this.parts.counters.messages.inc();
      this.#admit({ records: this.#readJson(message, routingKey), done });
    } catch (error) {
      if (error instanceof OtherVersion) this.parts.view.strangers.hear(error);
      this.parts.dispatcher.reject(error);
      done();
    }
  }

  #receiveBatch(message: Buffer, done: () => void): void {
    const { id, counters } = this.parts;
    const batch = decodeBatch(message, id);
    const { records, sender, emittedAt, logHeader } = batch;
    if (records.length > 0 || batch.catchUp === 0) counters.messages.inc();
    if (this.#gate && sender !== id) this.#gate.accept(batch, logHeader, done);
    else this.#admit({ records, sender, emittedAt, done }, logHeader);
  }

  #receiveHeartbeat(message: Buffer, done: () => void): void {
    const heartbeat = decodeHeartbeat(message);
    const hear = (): void => {
      this.parts.view.hear(heartbeat);
      done();
    };
    // A goodbye waits behind the answers that the worker sent before it left.
    if (heartbeat.type !== "goodbye") return hear();
    this.#gate?.forget(heartbeat.id);
    this.#admit({ records: [], sender: heartbeat.id, done: hear });
  }

  #admit(inbound: Inbound, placement?: Placement): void {
    if (this.parts.follower) this.parts.follower.accept(inbound, placement);
    else this.parts.dispatcher.push(inbound);
  }

  #readJson(message: Buffer, routingKey: string): WireRecord[] {
    const key = keyNamed(routingKey) ?? EVERYONE;
    return parseJsonEvents(message, this.settings.limits).map((json) => {
      const { namespace, rooms, except, event, argsJson } = json;
      if (json.keep) this.parts.warnings.insist("NOT_KEPT", NOT_KEPT);
      const flags = Flag.Transient | (json.volatile ? Flag.Volatile : 0);
      return { namespace, rooms, except, ...jsonPayload(event, argsJson), flags, key, sequence: 0 };
    });
  }
}
