import { extended } from "../base/collections";
import type { LoggedRecord, LogName, LogPartition, Watched } from "../protocol/log-entry";
import type { LogHeader } from "../protocol/log-header";
import type { WireRecord } from "../protocol/record";
import { EVERYONE, type Key } from "../routing/keys";
import type { SharedLog } from "../routing/partitions";
import { headersOfEach, spanOf, type Inbound } from "./inbound";
import { StragglerPatience } from "./straggler-patience";

/** What a sequencer passes its batches on to: the dispatcher, or the merger of several partitions. */
export interface Downstream {
  readonly idle: boolean;
  /** `logged` is given for a record that comes from the log. */
  push(inbound: Inbound, logged?: LoggedRecord): void;
}

interface Waiting {
  readonly inbound: Inbound;
  readonly header: LogHeader | undefined;
  /** Set when the header comes straight from Redis: how many epochs had been entered when it was asked for. */
  readonly askedAtEpochs?: number;
  /** Stands for a join that Redis has yet to answer. Nothing behind it moves. */
  readonly isPause?: boolean;
  arrivedAt?: number;
}

/** A stretch of some keys' logs that senders may have skipped, between a join and Redis's hearing of it. */
interface Unread {
  readonly epoch: number;
  readonly keys: readonly Key[];
  readonly after: number;
  readonly upTo: number;
}

/** An addressed batch does not say which keys a hole is in. With more than this many, Redis is asked first. */
const MAX_LOGS_READ_UNASKED = 8;
const TAIL_CHECK_MS = 500;
/** The longest that an outage goes unnoticed. */
export const DETECTION_MS = 20_000;
/** Some process has noticed by then that Redis has turned back, and has started an epoch. */
const TURN_BACK_MS = 5000;

/**
 * Puts logged batches into the order of their positions in one partition, and fills holes from the log.
 *
 * A batch's header says where this worker's last record before it was, or where each key's log ended. If that is beyond
 * what the worker has had, there is a hole, and all that comes later waits. A record that was rightly sent to others is
 * no hole. Only the first waiting batch is ever looked at:
 *
 *     state    event                                    action                            next state
 *     flowing  a join awaits Redis's answer             wait for that                     flowing
 *     flowing  batch is unlogged, or of an older epoch  pass it on                        flowing
 *     flowing  batch is of a newer epoch                enter that epoch, look again      flowing
 *     flowing  batch is at or before the position       pass on what the log did not give flowing
 *     flowing  batch has an unread stretch before it    read that from the log            filling
 *     flowing  batch has no hole before it              pass it on, move the position     flowing
 *     flowing  batch has a hole before it               start the straggler timer         waiting
 *     waiting  a batch arrives                          as in flowing; the timer runs on  waiting
 *     waiting  timer, after progress or with a backlog  look again                        flowing
 *     waiting  timer, with neither, but patience left   look again                        flowing
 *     waiting  timer, with none of these                read the hole from the log        filling
 *     filling  a batch arrives                          keep it                           filling
 *     filling  the log gave all, or could not           move the position; report if not  flowing
 *     any      close                                    release all that waits            closed
 */
export class Sequencer {
  #state: "flowing" | "waiting" | "filling" | "closed" = "flowing";
  /** By position. An unlogged batch keeps its place behind whatever arrived before it. */
  readonly #waiting: Waiting[] = [];
  /** The position after which each key matters. It is `undefined` while Redis is being asked for that. */
  readonly #followed = new Map<Key, number | undefined>([[EVERYONE, 0]]);
  #unread: Unread[] = [];

  #epoch = 0;
  /** Everything for the followed keys up to here has been passed on. */
  #position = 0;
  /** Up to here the log could not say what was missing, so a late batch may still be news. */
  #unverifiedTo = 0;
  #epochsEntered = 0;
  #epochChangedAt = -Infinity;
  /** Whether batches from before this epoch may still be on their way, with no socket warned of it. */
  #mayOvertake = false;
  /** When a batch was last dropped for a position that had passed, though the log had not given it. By key. */
  readonly #unseenAt = new Map<Key, number>();

  #stragglerTimer: NodeJS.Timeout | undefined;
  readonly #patience = new StragglerPatience();
  readonly #tailTimer = setInterval(() => void this.#checkTail(), TAIL_CHECK_MS).unref();
  #lastTail: Waiting | undefined;
  #positionAtTailCheck = 0;

  constructor(
    private readonly log: Pick<LogPartition, "read"> & { end(): Promise<LogHeader> },
    private readonly dispatcher: Downstream,
    /** Something in these logs has not been passed on, and will not be. The empty key's stands for all. */
    private readonly missed: (logs: SharedLog[]) => void,
    /** What these logs hold travels on the empty key too. */
    private readonly idLogs: readonly SharedLog[] = [],
  ) {}

  get epoch(): number {
    return this.#epoch;
  }

  /** Whether a batch that only says what came before it would tell nothing new. */
  hasAllBefore({ epoch, position, previous }: LogHeader): boolean {
    return epoch < this.#epoch || (epoch === this.#epoch && (previous ?? position - 1) <= this.#position);
  }

  accept(inbound: Inbound, header: LogHeader | undefined): void {
    if (header) this.#patience.arrived(header.position);
    this.#insert({ inbound, header });
  }

  /** The key matters from the position that the next `pause` for it learns. */
  follow(key: Key): void {
    this.#followed.set(key, undefined);
  }

  unfollow(key: Key): void {
    this.#followed.delete(key);
  }

  /** Holds back all that arrives from now on, until Redis has said what these keys' new rooms must be given first. */
  pause(keys: ReadonlySet<Key>, reply: Promise<Watched>): void {
    const pause: Waiting = { inbound: { records: [] }, header: undefined, isPause: true };
    const askedAtEpochs = this.#epochsEntered;
    const resume = (watched?: Watched): void => {
      if (this.#state === "closed") return;
      for (const key of keys) {
        const isNew = this.#followed.has(key) && this.#followed.get(key) === undefined;
        if (isNew) this.#followed.set(key, Math.max(this.#position, watched?.after ?? 0));
      }
      this.#waiting.splice(this.#waiting.indexOf(pause), 1);
      if (!watched) return this.#release();
      const { end, after, unread } = watched;
      if (unread.length > 0) this.#unread.push({ epoch: end.epoch, keys: unread, after, upTo: end.position - 1 });
      this.#insert({ inbound: { records: [] }, header: end, askedAtEpochs });
    };
    this.#waiting.push(pause);
    reply.then(resume, () => resume());
  }

  /**
   * Resolves, with the position of the log's last record, once all up to there has been dispatched or reported missed.
   * Rejects without Redis.
   */
  async catchUp(): Promise<number> {
    const askedAtEpochs = this.#epochsEntered;
    const header = await this.log.end();
    await new Promise<void>((done) => this.#insert({ inbound: { records: [], done }, header, askedAtEpochs }));
    return header.position - 1;
  }

  /** After the broker has lost messages: resolves with whether the log could stand in for them. */
  async heal(noticedAt: number): Promise<boolean> {
    const hadEpoch = this.#epoch !== 0;
    const sameEpochThroughout = (): boolean => hadEpoch && this.#epochChangedAt < noticedAt - DETECTION_MS;
    return this.catchUp().then(sameEpochThroughout, () => false);
  }

  close(): void {
    this.#state = "closed";
    clearInterval(this.#tailTimer);
    clearTimeout(this.#stragglerTimer);
    for (const { inbound } of this.#waiting.splice(0)) inbound.done?.();
  }

  /**
   * If the last message is lost, no later one exposes the hole. So the log's end is read now and then, and taken as an
   * empty batch at the next check, by when all before it has had time to arrive.
   */
  async #checkTail(): Promise<void> {
    const tail = this.#lastTail;
    const quiet = this.#position === this.#positionAtTailCheck && this.#waiting.length === 0 && this.dispatcher.idle;
    if (tail && (quiet || tail.header!.epoch !== this.#epoch)) this.#insert(tail);
    this.#positionAtTailCheck = this.#position;
    this.#lastTail = undefined;
    const askedAtEpochs = this.#epochsEntered;
    const header = await this.log.end().catch(() => undefined);
    if (header) this.#lastTail = { inbound: { records: [] }, header, askedAtEpochs };
  }

  #insert(item: Waiting): void {
    const { header, inbound } = item;
    if (this.#state === "closed") return inbound.done?.();
    item.arrivedAt = performance.now();
    const index = this.#waiting.findIndex(
      (other) => header && other.header?.epoch === header.epoch && other.header.position > header.position,
    );
    // The batch goes ahead of those with later positions. It must not overtake its own sender's unlogged batches,
    // which arrived before it, so those go ahead too.
    const overtaken = index === -1 ? [] : this.#waiting.splice(index);
    const isOwnEarlier = (other: Waiting): boolean => !other.header && other.inbound.sender === inbound.sender;
    this.#waiting.push(...overtaken.filter(isOwnEarlier), item, ...overtaken.filter((other) => !isOwnEarlier(other)));
    this.#release();
  }

  #release(): void {
    while (this.#state !== "filling" && this.#waiting.length > 0) {
      const { inbound, header, askedAtEpochs, isPause, arrivedAt = 0 } = this.#waiting[0]!;
      if (isPause) return;
      // An epoch can go back, with Redis's clock. Only a fresh answer from Redis itself is believed on that.
      const isCurrent = header && (header.epoch > this.#epoch || askedAtEpochs === this.#epochsEntered);
      if (isCurrent && header.epoch !== this.#epoch) this.#enterEpoch(header);

      if (header?.epoch !== this.#epoch) {
        this.dispatcher.push({ overtaken: this.#overtaken, ...inbound });
      } else if (header.position <= this.#position) {
        this.dispatcher.push(
          extended(inbound, { replaced: header.position > this.#unverifiedTo, unseen: this.#unseen }),
        );
      } else if (this.#hasHoleBefore(header)) {
        return this.#awaitStraggler(arrivedAt);
      } else if (this.#unread.length > 0 && inbound.records.length > 1) {
        // An unread record may lie between two of the batch's.
        this.#waiting.splice(0, 1, ...oneByOne(inbound, header));
        continue;
      } else if (this.#unread.length > 0 && this.#unreadBefore(header)) {
        return void this.#fill(this.#unreadBefore(header)!, header);
      } else {
        this.dispatcher.push(extended(inbound, { after: { epoch: this.#epoch, position: header.position - 1 } }));
        this.#position = header.position - 1 + spanOf(inbound.records);
      }
      this.#waiting.shift();
    }
  }

  /**
   * The new epoch's log gave a sender's later record before the broker gave an earlier one, which that log never had.
   * The earlier one is dropped to keep the order, so sockets are told, once for each epoch.
   */
  readonly #overtaken = (): void => {
    if (!this.#mayOvertake) return;
    this.#mayOvertake = false;
    this.missed([EVERYONE]);
  };

  /** Mostly it is for a room that was joined after it was logged. But a log that has turned back gives positions twice. */
  readonly #unseen = ({ key }: WireRecord): void => void this.#unseenAt.set(key, performance.now());

  #enterEpoch({ epoch, position }: LogHeader): void {
    const isFirst = this.#epochsEntered++ === 0;
    if (!isFirst) this.#epochChangedAt = performance.now();
    this.#mayOvertake = !isFirst;
    const lost = [...this.#unseenAt].filter(([, at]) => at > performance.now() - TURN_BACK_MS).map(([key]) => key);
    this.#unseenAt.clear();
    if (lost.length > 0) this.missed(lost);
    if (epoch < this.#epoch) for (const key of this.#followed.keys()) this.#followed.set(key, 0);
    this.#epoch = epoch;
    // An epoch is also the position at which it starts. A worker that has just started needs nothing from before.
    this.#position = isFirst ? position - 1 : epoch;
    // Batches that were on their way when this worker started have not come from the log.
    this.#unverifiedTo = isFirst ? this.#position : 0;
    this.dispatcher.push({ records: [], after: { epoch, position: this.#position } });
  }

  #hasHoleBefore(header: LogHeader): boolean {
    if (header.previous !== undefined && header.previous <= this.#position) return false;
    return !this.#holesBefore(header).next().done;
  }

  /** The logs that hold something missed, each with the position after which to read it. */
  *#holesBefore(header: LogHeader): Generator<[LogName, number]> {
    for (const [key, followedAfter] of this.#followed) {
      const had = Math.max(this.#position, followedAfter ?? Infinity);
      if (header.headBefore(key) > had) yield [key, had];
    }
  }

  /** Adds the unread stretches before a batch to `holes`. */
  #unreadBefore({ position }: LogHeader, holes?: Map<LogName, number>): Map<LogName, number> | undefined {
    this.#unread = this.#unread.filter(({ epoch, upTo }) => epoch >= this.#epoch && upTo > this.#position);
    for (const { epoch, keys, after } of this.#unread) {
      const had = Math.max(this.#position, after);
      if (epoch !== this.#epoch || had >= position - 1) continue;
      for (const key of keys) (holes ??= new Map()).set(key, Math.min(had, holes.get(key) ?? had));
    }
    return holes;
  }

  /** While the broker keeps delivering, what is missing may well be in the queue. */
  #awaitStraggler(seenAt: number): void {
    if (this.#state === "waiting") return;
    this.#state = "waiting";
    const positionBefore = this.#position;
    this.#stragglerTimer = setTimeout(() => {
      this.#state = "flowing";
      const header = this.#waiting[0]?.header;
      const isStuck = this.#position === positionBefore && this.dispatcher.idle && header?.epoch === this.#epoch;
      if (!isStuck || !this.#hasHoleBefore(header)) {
        this.#patience.movedOn();
      } else if (this.#patience.givesUp(this.#position, header.position - 1, seenAt)) {
        return void this.#fill(this.#unreadBefore(header, new Map(this.#holesBefore(header)))!, header);
      }
      this.#release();
    }, this.#patience.nextWaitMs(seenAt));
  }

  async #fill(holes: Map<LogName, number>, before: LogHeader): Promise<void> {
    const [epoch, upTo] = [this.#epoch, before.position - 1];
    clearTimeout(this.#stragglerTimer);
    this.#state = "filling";
    const lost: LogName[] = [];
    // Sockets hear of a loss before they get anything that follows it.
    const reportLost = (): void => {
      const logs = lost.splice(0) as SharedLog[];
      if (logs.length === 0) return;
      this.#unverifiedTo = upTo;
      this.dispatcher.push({ records: [], done: () => this.missed(logs) });
    };
    try {
      const everyone = holes.get(EVERYONE);
      for (const log of everyone === undefined ? [] : this.idLogs)
        holes.set(log, Math.min(everyone!, holes.get(log) ?? Infinity));
      if (holes.size > MAX_LOGS_READ_UNASKED) await this.#dropQuiet(holes);
      for await (const page of this.log.read(epoch, holes, upTo, (name) => lost.push(name))) {
        reportLost();
        for (const logged of page) {
          const { record, sender, position } = logged;
          this.dispatcher.push({ records: [record], sender, after: { epoch, position: position - 1 } }, logged);
        }
        await new Promise<void>((done) => this.dispatcher.push({ records: [], done }));
      }
    } catch {
      lost.push(...holes.keys());
    }
    reportLost();
    this.#position = upTo;
    if (this.#state === "filling") this.#state = "flowing";
    this.#release();
  }

  async #dropQuiet(holes: Map<LogName, number>): Promise<void> {
    const end = await this.log.end();
    const mustRead = new Set<LogName>(this.#unread.flatMap(({ keys }) => keys));
    for (const [key, had] of holes) {
      if (end.epoch === this.#epoch && !mustRead.has(key) && end.headBefore(key as Key) <= had) holes.delete(key);
    }
  }
}

function oneByOne(inbound: Inbound, header: LogHeader): Waiting[] {
  const { records } = inbound;
  return headersOfEach(records, header).map((own, i) => {
    const done = i === records.length - 1 ? inbound.done : undefined;
    return { inbound: { ...inbound, records: [records[i]!], done }, header: own };
  });
}
