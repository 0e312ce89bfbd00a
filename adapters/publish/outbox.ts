import { WarrenError } from "../base/errors";
import { ignore, WatchedPromise, within } from "../base/promises";
import type { ClusterView } from "../cluster/cluster-view";
import { NOBODY } from "../cluster/interest/topic-index";
import type { Settings } from "../options/connection";
import { isCommand, isTransient } from "../protocol/record";
import { CLUSTER_PARTITIONS, partitionOf } from "../routing/partitions";
import { TO_EVERYONE } from "../routing/router";
import { takeExpired } from "../transport/confirm-queue";
import type { Status } from "../transport/status";
import type { Addresser } from "./addresser";
import { Batcher, type Address, type PendingBatch, type Receipt, type Route } from "./batcher";
import { FlushPolicy } from "./flush-policy";
import type { LogAppender } from "./log-appender";
import { messagesOf, type Message } from "./messages";
import { ReceiptGuard } from "./receipt-guard";
import { closed, Transmitter, type TransmitterParts } from "./transmitter";

export interface OutboxParts extends TransmitterParts {
  id: string;
  log: LogAppender | undefined;
  totalOrder: boolean;
  view: Pick<ClusterView, "membership" | "table" | "canAddress" | "followsTopics" | "whenRead" | "whenSynced">;
  addresser: Pick<Addresser, "address" | "remember" | "skip">;
  /** Whether callers await their receipts, and may exit on them. A receipt then waits for the `ReceiptGuard` too. */
  awaitsReceipts: boolean;
  /** Records have been given up. `missed` has those that other workers neither got nor can read from the log. */
  failed(error: WarrenError, missed: readonly Buffer[] | undefined, wasCatchUp: boolean): void;
}

/** Keeps one append short, since Redis does nothing else meanwhile. */
const MAX_APPEND_BYTES = 512 * 1024;
const MAX_APPEND_BATCHES = 256;
/** A record is stored once for each of its keys. With more keys than this it goes to everyone, and is stored once. */
const MAX_LOGGED_KEYS = 8;
/**
 * How long this sender goes by keys after Redis has seen another do so. With both ways in use, the batches of each
 * look like holes in the log to the receivers of the other.
 */
const FOLLOW_KEYED_WRITER_MS = 5000;
/** Past this share of the outbox, even receipts that nobody awaits are hurried, since they hold their batches' bytes. */
const ROOMY_SHARE = 1 / 16;
const LOGGED: Receipt = Object.freeze({ logged: true });
const NOT_LOGGED: Receipt = Object.freeze({ logged: false });
const SKIPPED = Promise.resolve(NOT_LOGGED);

const receiptOf = ({ isPartial }: PendingBatch, logged: boolean): Receipt =>
  isPartial ? { logged, partial: true } : logged ? LOGGED : NOT_LOGGED;
const logRequired = (): WarrenError =>
  new WarrenError("LOG_UNAVAILABLE", "Redis is out of reach, and requireLog is set");

/**
 * Takes records to the broker: batched, addressed, logged, sent in order, and sent again after a reconnect.
 * Every record that it accepts is confirmed or rejected within the publish timeout, plus one append at most.
 */
export class Outbox {
  /** How many records it has accepted. With total order, that is the sequence number of the latest. */
  accepted = 0;
  closing = false;
  readonly #flushPolicy: FlushPolicy;
  /** A batch passes through these four in turn. */
  readonly #batcher: Batcher;
  readonly #sealed: PendingBatch[] = [];
  #appending: PendingBatch[] = [];
  readonly #transmitter: Transmitter;
  /** What waits for the append under way. */
  #deferred: (() => void)[] | undefined;
  #byKeysUntil = 0;

  #bytes = 0;
  #lastSequence = 0;
  #lastPosition = 0;
  /** The last sequence number that `flushed` has been asked for. */
  #flushedTo = 0;
  #appended: Promise<void> = Promise.resolve();
  /** A chain through every sealed batch, so that `flushed` costs the same however many are waiting. */
  #allSettled: Promise<void> = Promise.resolve();
  #catchUpsSettled: Promise<unknown> = Promise.resolve();
  readonly #guard: ReceiptGuard;

  constructor(
    private readonly settings: Pick<Settings, "lingerMs" | "maxOutboxBytes" | "publishTimeoutMs" | "requireLog">,
    private readonly parts: OutboxParts,
  ) {
    this.#flushPolicy = new FlushPolicy(settings.lingerMs, () => this.#flush(), parts.view.membership);
    this.#batcher = new Batcher({
      totalOrder: parts.totalOrder,
      timeoutMs: settings.publishTimeoutMs,
      // A batch that goes by keys is refused as a whole, so it must not share the fate of another partition.
      destinationOf: (key) =>
        parts.view.membership.destinationOf(key) +
        (settings.requireLog && parts.log?.isPartitioned ? ` ${partitionOf(key, CLUSTER_PARTITIONS)}` : ""),
      sealed: (batch) => this.#number(batch),
    });
    this.#transmitter = new Transmitter(settings.publishTimeoutMs, parts);
    this.#guard = new ReceiptGuard({
      view: parts.view,
      catchUpsSettled: () => new Promise((settled) => this.betweenBatches(() => settled(this.#catchUpsSettled))),
      timeout: () => this.#transmitter.timeout(),
    });
  }

  /** Whether a record that is added now is addressed to workers, rather than sent by keys. */
  get addresses(): boolean {
    return this.parts.view.canAddress && (this.#byKeysUntil === 0 || performance.now() > this.#byKeysUntil);
  }

  /** Throws unless `bytes` more would be accepted. */
  reserve(bytes: number): void {
    if (this.closing) throw new WarrenError("CLOSED", "Nothing can be sent after close()");
    if (this.#bytes + bytes <= this.settings.maxOutboxBytes) return;
    throw new WarrenError(
      "BUFFER_FULL",
      `The outbox is at its limit of ${this.settings.maxOutboxBytes} bytes (the broker is ${this.#transmitter.status.state}); await flushed() to keep pace`,
    );
  }

  /** Throws when the record is refused at once. The promise may be ignored. */
  add(record: Buffer, route: Route, address?: Address): Promise<Receipt> {
    this.reserve(record.length);
    this.accepted++;
    const isAddressed = this.addresses && !("worker" in route && !this.parts.view.table.peers.has(route.worker));
    if (isAddressed && address && this.#skips(record, address)) return SKIPPED;
    this.#bytes += record.length;
    if (this.parts.log && "length" in route && route.length > MAX_LOGGED_KEYS) route = TO_EVERYONE;
    const logging = this.parts.log?.loggingOf(record, route, address);
    const batch = this.#batcher.add(record, route, address, isAddressed, logging);
    // Someone is usually waiting for a command, or for its answer.
    if (batch.isFull || isCommand(record)) this.#flushPolicy.flushSoon();
    else this.#flushPolicy.added();
    if (this.parts.log?.isPartitioned) return this.#receiptIn(batch, logging!.partitions);
    return this.parts.awaitsReceipts ? (batch.watchedReceipt ??= this.#watchReceipt(batch)) : batch.receipt.promise;
  }

  /** Runs `task` when every batch that has been addressed has also been handed on: now, or after the append under way. */
  betweenBatches(task: () => void): void {
    if (this.#deferred) this.#deferred.push(task);
    else task();
  }

  /** To be called between batches. It is never refused, since the catch-up buffer bounds it. */
  sendCatchUp(message: Message): void {
    const deadline = this.#sealed[0]?.deadline ?? performance.now() + this.settings.publishTimeoutMs;
    this.#hold(message.bytes);
    this.#catchUpsSettled = new Promise<void>((settled) => {
      this.#transmitter.send(message, deadline, (error) => {
        this.#hold(-message.bytes);
        const missed = error ? message.records.filter((record) => !isTransient(record)) : [];
        if (missed.length > 0) this.parts.failed(error!, missed, true);
        settled();
      });
    });
  }

  /** Resolves once what a worker that has just joined may be owed has been sent, as a publisher's receipt does. */
  whenNothingOwed(): Promise<void> {
    const deadline = performance.now() + this.settings.publishTimeoutMs;
    return new Promise((resolve, reject) => {
      if (!this.addresses) return resolve();
      this.#guard.wait(deadline, (error) => (error ? reject(error) : resolve()));
      this.#guard.hurry();
    });
  }

  /** Resolves once everything accepted so far has been confirmed or given up. */
  flushed(): Promise<void> {
    this.#flush();
    this.#flushedTo = this.#lastSequence;
    this.#guard.hurry();
    // A watched receipt reaches its listeners up to two microtasks late, and they must still run first.
    return this.parts.awaitsReceipts ? this.#allSettled.then(ignore).then(ignore) : this.#allSettled;
  }

  /** Resolves, once all that was accepted so far has been through the log, with the last position that any of it got. */
  async logged(): Promise<number> {
    this.#flush();
    const batches = [...this.#appending, ...this.#sealed];
    const earlier = this.#lastPosition;
    const last = batches.at(-1);
    while (last && (this.#appending.includes(last) || this.#sealed.includes(last))) await this.#appended;
    return batches.reduce((position, batch) => batch.lastPosition || position, earlier);
  }

  setStatus(status: Status): void {
    this.#transmitter.setStatus(status);
  }

  /** Refuses new records, waits up to `timeoutMs` for the others, and rejects what is left. */
  async close(timeoutMs: number): Promise<void> {
    this.closing = true;
    await within(timeoutMs, Promise.all([this.flushed(), this.#catchUpsSettled]));
    this.#transmitter.setStatus({ state: "closed" });
    this.#guard.close();
    this.#flushPolicy.close();
    for (const batch of [...this.#appending.splice(0), ...this.#sealed.splice(0)]) this.#finish(batch, closed());
  }

  /** With affinity, most of a worker's emits are for nobody else. They need no batch, unless they would overtake one. */
  #skips(record: Buffer, address: Address): boolean {
    const { log, awaitsReceipts, addresser, metrics } = this.parts;
    if (log || awaitsReceipts || !this.#batcher.isEmpty || this.#sealed.length > 0) return false;
    if (!addresser.skip(record, this.#lastSequence + 1, address)) return false;
    this.#lastSequence++;
    metrics.unwanted.inc();
    return true;
  }

  /** The guard's marker costs the broker as much as a batch does, so it is sent at once only for a caller who waits. */
  #watchReceipt(batch: PendingBatch): Promise<Receipt> {
    batch.isUnawaited = true;
    return WatchedPromise.of(batch.receipt.promise, () => {
      batch.isUnawaited = false;
      this.#guard.hurry();
    });
  }

  /** A record's receipt depends on its own partitions alone. */
  #receiptIn(batch: PendingBatch, partitions: number): Promise<Receipt> {
    let receipt = (batch.receipts ??= new Map<number, Promise<Receipt>>()).get(partitions);
    if (receipt) return receipt;
    receipt = batch.receipt.promise.then(() => {
      if (batch.failedIn & partitions && this.settings.requireLog) throw logRequired();
      return receiptOf(batch, partitions > 0 && !(batch.failedIn & partitions));
    });
    receipt.catch(ignore);
    batch.receipts.set(partitions, receipt);
    return receipt;
  }

  /** A batch's records are numbered as it is sealed, because until then another tenant's may overtake it. */
  #number(batch: PendingBatch): void {
    batch.sealedAt = performance.now();
    batch.sequence = this.#lastSequence + 1;
    this.#lastSequence += batch.records.length;
    this.parts.metrics.bytes.inc(batch.bytes);
    const { promise } = batch.receipt;
    this.#allSettled = this.#allSettled.then(() => promise).then(ignore, ignore);
    this.#sealed.push(batch);
  }

  #hold(bytes: number): void {
    this.#bytes += bytes;
    this.parts.metrics.bytes.inc(bytes);
  }

  #flush(): void {
    this.#batcher.sealAll();
    if (this.parts.log) return this.#append(this.parts.log);
    for (const batch of this.#sealed.splice(0)) {
      this.parts.addresser.address(batch);
      this.#send(batch);
    }
  }

  /** One append at a time: whatever is sealed meanwhile shares the next. */
  #append(log: LogAppender): void {
    if (this.#deferred || this.#sealed.length === 0) return;
    const { addresser } = this.parts;
    let bytes = 0;
    const over = this.#sealed.findIndex(
      (batch, i) => i > 0 && ((bytes += batch.bytes) > MAX_APPEND_BYTES || i === MAX_APPEND_BATCHES),
    );
    const deferred: (() => void)[] = (this.#deferred = []);
    this.#appending = this.#sealed.splice(0, over === -1 ? Infinity : over);
    for (const batch of this.#appending) addresser.address(batch);
    this.#appended = log.append(this.#appending).then((hasKeyedWriter) => {
      if (hasKeyedWriter) this.#byKeysUntil = performance.now() + FOLLOW_KEYED_WRITER_MS;
      else if (hasKeyedWriter === false) this.#byKeysUntil = 0;
      for (const batch of this.#appending.splice(0)) this.#afterAppend(batch);
      for (const batch of takeExpired(this.#sealed, performance.now())) {
        this.#finish(batch, this.#transmitter.timeout("the event was still waiting for Redis, which is slow"));
      }
      for (const task of deferred) task();
      this.#deferred = undefined;
      this.#append(log);
    });
  }

  #afterAppend(batch: PendingBatch): void {
    this.#lastPosition = batch.lastPosition || this.#lastPosition;
    const isUnlogged = (_: unknown, i: number): boolean => (batch.partitions[i]! & batch.failedIn) !== 0;
    const unlogged = batch.failedIn ? batch.records.filter(isUnlogged) : [];
    if (unlogged.length === 0) return this.#send(batch);
    if (!this.settings.requireLog) {
      this.parts.metrics.unlogged.inc(unlogged.length);
      return this.#send(batch);
    }
    if (!batch.isAddressed || !this.parts.log!.isPartitioned) return this.#finish(batch, logRequired());
    // The other partitions' records go on.
    const missed = batch.records.filter((_, i) => isUnlogged(_, i) && !("privateLog" in batch.routes[i]!));
    batch.records.forEach(
      (_, i) => isUnlogged(_, i) && ([batch.receivers[i], batch.addresses[i]] = [NOBODY, undefined]),
    );
    this.parts.metrics.failed("LOG_UNAVAILABLE", unlogged.length);
    this.parts.failed(logRequired(), missed, false);
    this.#send(batch);
  }

  #send(batch: PendingBatch): void {
    const { id, addresser, awaitsReceipts } = this.parts;
    const mayBeOwed = addresser.remember(batch);
    const messages = messagesOf(id, batch);
    const appendMs = batch.ends ? performance.now() - batch.sealedAt : 0;
    let firstError: WarrenError | undefined;
    let lost: Set<Buffer> | undefined;
    let waits = messages.length + 1;
    const settle = (error?: WarrenError, records: readonly Buffer[] = batch.records): void => {
      firstError ??= error;
      if (error) for (const record of records) (lost ??= new Set()).add(record);
      if (--waits === 0) this.#finish(batch, firstError, lost);
    };
    for (const message of messages) {
      this.#transmitter.send(message, batch.deadline, (error, isPartial) => {
        if (isPartial) batch.isPartial = true;
        if (message === messages[0]) this.#flushPolicy.timed(batch.sealedAt, appendMs, batch.records.length);
        settle(error, message.records);
      });
    }
    const isRoomy = this.#bytes <= ROOMY_SHARE * this.settings.maxOutboxBytes;
    if (mayBeOwed && awaitsReceipts) this.#guard.wait(batch.deadline, settle);
    else settle();
    if (!batch.isUnawaited || batch.sequence <= this.#flushedTo || !isRoomy) this.#guard.hurry();
  }

  #finish(batch: PendingBatch, error?: WarrenError, lost?: Set<Buffer>): void {
    const { metrics } = this.parts;
    const logged = batch.ends !== undefined && !batch.failedIn;
    this.#hold(-batch.bytes);
    if (error) {
      metrics.failed(error.code, lost?.size ?? batch.records.length);
      batch.receipt.reject(error);
      const isMissed = (record: Buffer, i: number): boolean =>
        !isTransient(record) &&
        !batch.isLogged(i) &&
        !("privateLog" in batch.routes[i]!) &&
        (!lost || lost.has(record));
      if (!batch.ends && !this.parts.awaitsReceipts) this.parts.log?.skip(batch);
      const hasGap = !logged && !batch.records.every(isTransient);
      this.parts.failed(error, hasGap ? batch.records.filter(isMissed) : undefined, false);
    } else {
      this.#count(batch);
      if (this.#bytes === 0 && this.parts.awaitsReceipts) this.#flushPolicy.confirmed();
      batch.receipt.resolve(receiptOf(batch, logged));
    }
  }

  #count({ isAddressed, keys, records, routes, receivers }: PendingBatch): void {
    const { metrics } = this.parts;
    if (!isAddressed) return keys.size > 0 ? metrics.published.inc(records.length) : undefined;
    let published = 0;
    let unwanted = 0;
    routes.forEach((route, i) => "length" in route && (receivers[i]!.length > 0 ? published++ : unwanted++));
    if (published > 0) metrics.published.inc(published);
    if (unwanted > 0) metrics.unwanted.inc(unwanted);
  }
}
