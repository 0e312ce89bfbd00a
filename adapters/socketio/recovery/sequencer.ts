import { mergeLogs } from "../../redis/merge-logs";
import type { LogReader } from "../../redis/replay-log";
import { EVERYONE, type Key } from "../../routing/keys";
import type { Sequence } from "../../wire/batch";
import type { LogName } from "../../wire/log-entry";
import type { Arrival } from "../intake";

/** Where the sequencer's output goes. */
export interface Outflow {
  push(arrival: Arrival): void;
  readonly idle: boolean;
}

interface Waiting {
  readonly arrival: Arrival;
  readonly sequence: Sequence | undefined;
  /** Set when it comes straight from Redis: how many epochs had been seen when it was asked for. */
  readonly askedAtEpochs?: number;
}

/** How long a hole may wait for a message that another publisher sent a moment later, before the log is read. */
const STRAGGLER_MS = 25;
const TAIL_CHECK_MS = 500;
/** The longest that an outage goes unnoticed. */
const DETECTION_MS = 20_000;

/**
 * Puts logged batches into the order of their stamps, and fills holes from the log.
 *
 * Every batch says where each key's log ended before it. If that is beyond what this worker has had of a key that it
 * follows, something is missing, and all that comes later waits.
 */
export class Sequencer {
  #epoch = 0;
  /** Everything for the followed keys up to here has been passed on. */
  #stamp = 0;
  /** Up to here the log could not say what was missing, so a late batch may be news. */
  #unverifiedTo = 0;
  #epochs = 0;
  #epochChangedAt = -Infinity;
  /** Whether batches from before this epoch may still be on their way, with no socket warned of it. */
  #mayOvertake = false;
  /** The stamp after which each key matters. It is `undefined` while that is being asked. */
  readonly #followed = new Map<Key, number | undefined>([[EVERYONE, 0]]);
  readonly #starting = new Map<Key, Promise<void>>();
  #waiting: Waiting[] = [];
  #holeTimer: NodeJS.Timeout | undefined;
  #filling = false;
  #closed = false;
  #lastEnd: Waiting | undefined;
  #stampAtTailCheck = 0;
  readonly #tailTimer = setInterval(() => void this.#checkTail(), TAIL_CHECK_MS).unref();

  constructor(
    private readonly log: LogReader,
    private readonly out: Outflow,
    private readonly missed: () => void,
  ) {}

  accept(arrival: Arrival, sequence: Sequence | undefined): void {
    this.#insert({ arrival, sequence });
  }

  /** From now on the key's events are not missed. Earlier ones are none of this worker's business. */
  follow(key: Key): void {
    this.#followed.set(key, undefined);
    const starting = this.log
      .end()
      .catch(() => undefined)
      .then((end) => {
        if (this.#starting.get(key) !== starting) return;
        this.#starting.delete(key);
        this.#followed.set(key, Math.max(this.#stamp, end ? end.stamp - 1 : 0));
      });
    this.#starting.set(key, starting);
  }

  unfollow(key: Key): void {
    this.#followed.delete(key);
    this.#starting.delete(key);
  }

  whenFollowed(key: Key): Promise<void> | undefined {
    return this.#starting.get(key);
  }

  followedAfter(key: Key): number | undefined {
    return this.#followed.get(key);
  }

  /** Resolves once all that is in the log now has been carried out, or reported missed. Rejects without Redis. */
  async catchUp(): Promise<void> {
    const askedAtEpochs = this.#epochs;
    const sequence = await this.log.end();
    await new Promise<void>((done) => this.#insert({ arrival: { records: [], done }, sequence, askedAtEpochs }));
  }

  /** After the broker has lost messages: resolves with whether the log could stand in for them. */
  async heal(noticedAt: number): Promise<boolean> {
    const hadEpoch = this.#epoch !== 0;
    try {
      await this.catchUp();
      return hadEpoch && this.#epochChangedAt < noticedAt - DETECTION_MS;
    } catch {
      return false;
    }
  }

  close(): void {
    this.#closed = true;
    clearInterval(this.#tailTimer);
    clearTimeout(this.#holeTimer);
    for (const { arrival } of this.#waiting.splice(0)) arrival.done?.();
  }

  /** A missed last message has no later one to expose it. The end that was read last time has had time to arrive. */
  async #checkTail(): Promise<void> {
    const due = this.#lastEnd;
    const quiet = this.#stamp === this.#stampAtTailCheck && this.#waiting.length === 0 && this.out.idle;
    if (due && (quiet || due.sequence!.epoch !== this.#epoch)) this.#insert(due);
    this.#stampAtTailCheck = this.#stamp;
    this.#lastEnd = undefined;
    const askedAtEpochs = this.#epochs;
    const sequence = await this.log.end().catch(() => undefined);
    if (sequence) this.#lastEnd = { arrival: { records: [] }, sequence, askedAtEpochs };
  }

  #insert(item: Waiting): void {
    if (this.#closed) return item.arrival.done?.();
    const { sequence, arrival } = item;
    const index = sequence
      ? this.#waiting.findIndex(
          (other) => other.sequence?.epoch === sequence.epoch && other.sequence.stamp > sequence.stamp,
        )
      : -1;
    if (index === -1) {
      this.#waiting.push(item);
    } else {
      // Its sender's earlier messages, which have no stamp, move up with it.
      const passed = this.#waiting.splice(index);
      const isEarlier = (other: Waiting): boolean => !other.sequence && other.arrival.sender === arrival.sender;
      this.#waiting.push(...passed.filter(isEarlier), item, ...passed.filter((other) => !isEarlier(other)));
    }
    this.#release();
  }

  #release(): void {
    while (!this.#filling && this.#waiting.length > 0) {
      const { arrival, sequence, askedAtEpochs } = this.#waiting[0]!;
      if (
        sequence &&
        sequence.epoch !== this.#epoch &&
        (sequence.epoch > this.#epoch || askedAtEpochs === this.#epochs)
      ) {
        this.#enterEpoch(sequence);
      }
      if (!sequence || sequence.epoch !== this.#epoch) {
        this.out.push({ ...arrival, overtaken: this.#overtaken });
      } else if (sequence.stamp <= this.#stamp) {
        this.out.push({ ...arrival, replaced: sequence.stamp > this.#unverifiedTo });
      } else if (this.#holesBefore(sequence)) {
        return this.#awaitStraggler();
      } else {
        this.out.push({ ...arrival, after: { epoch: this.#epoch, stamp: sequence.stamp - 1 } });
        this.#stamp = sequence.stamp - 1 + arrival.records.length;
      }
      this.#waiting.shift();
    }
  }

  /** A new epoch's log can bring a sender's events before the broker has brought those that the log never had. */
  readonly #overtaken = (): void => {
    if (!this.#mayOvertake) return;
    this.#mayOvertake = false;
    this.missed();
  };

  #enterEpoch({ epoch, stamp }: Sequence): void {
    const isFirst = this.#epochs++ === 0;
    if (!isFirst) this.#epochChangedAt = performance.now();
    this.#mayOvertake = !isFirst;
    if (epoch < this.#epoch) for (const key of this.#followed.keys()) this.#followed.set(key, 0);
    this.#epoch = epoch;
    this.#stamp = isFirst ? stamp - 1 : epoch;
    // Batches that were on their way when this worker started have not come from the log.
    this.#unverifiedTo = isFirst ? this.#stamp : 0;
    this.out.push({ records: [], after: { epoch, stamp: this.#stamp } });
  }

  /** The logs that hold something missed, each with the stamp after which to read it. */
  #holesBefore(sequence: Sequence): Map<LogName, number> | undefined {
    let holes: Map<LogName, number> | undefined;
    for (const [key, followedAfter] of this.#followed) {
      const had = Math.max(this.#stamp, followedAfter ?? Infinity);
      if (sequence.headBefore(key) > had) (holes ??= new Map()).set(key, had);
    }
    return holes;
  }

  /** While the broker keeps delivering, what is missing may well be in the queue. */
  #awaitStraggler(): void {
    const stampBefore = this.#stamp;
    this.#holeTimer ??= setTimeout(() => {
      this.#holeTimer = undefined;
      if (this.#stamp === stampBefore && this.out.idle) void this.#fill();
      else this.#release();
    }, STRAGGLER_MS);
  }

  async #fill(): Promise<void> {
    const sequence = this.#waiting[0]?.sequence;
    const holes = sequence?.epoch === this.#epoch ? this.#holesBefore(sequence) : undefined;
    if (!sequence || !holes) return this.#release();
    const epoch = this.#epoch;
    const upTo = sequence.stamp - 1;
    this.#filling = true;
    try {
      for await (const page of mergeLogs(this.log, epoch, holes, upTo)) {
        for (const { record, sender, serial, stamp } of page) {
          this.out.push({ records: [record], sender, serial, after: { epoch, stamp: stamp - 1 } });
        }
        await new Promise<void>((done) => this.out.push({ records: [], done }));
      }
    } catch {
      this.#unverifiedTo = upTo;
      this.out.push({ records: [], done: this.missed });
    }
    this.#stamp = upTo;
    this.#filling = false;
    this.#release();
  }
}
