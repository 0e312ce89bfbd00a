import { Deferred } from "../base/promises";
import type { Peers } from "../cluster/interest/topic-index";
import type { LogName } from "../protocol/log-entry";
import type { LogHeader } from "../protocol/log-header";
import { EVERYONE, KEY_COUNT, type Key } from "../routing/keys";
import type { Audience } from "../routing/router";
import type { Topic } from "../routing/topics";
import { FULL_MESSAGE_BYTES } from "./lanes";

/** What the sender of an event learns once the broker has it. */
export interface Receipt {
  /** Whether the event is in the replay log. */
  readonly logged: boolean;
  /** Set when the broker refused it for some worker's queue. The others have it. */
  readonly partial?: true;
}

/** Keys on the exchange, which are also the record's logs; one worker; or no route at all, only a session's private log. */
export type Route =
  readonly Key[] | { readonly worker: string } | { readonly privateLog: string; readonly partition: number };

/** Whom a record is for, in the terms that workers announce. */
export interface Address extends Audience {
  /** Whether its key came from the caller, and not from `tenantOf`. */
  readonly namesTenant?: boolean;
  /** For a `socketsJoin`: the topics of the rooms that it puts sockets in. */
  readonly joins?: readonly Topic[];
  /** For a request: is told of the workers that it is sent to, perhaps more than once, or `undefined` for all. */
  readonly sent?: (workers: readonly string[] | undefined) => void;
}

/** What a sender knows of one partition, from its last append there. The heads move on as its batches are sent. */
export interface PartitionEnd extends Pick<LogHeader, "epoch" | "position"> {
  /** The append took `count` positions from `position` on, for its records from `sequence` on. */
  readonly sequence: number;
  readonly count: number;
  /** By worker, the position of the last logged record that it was sent. */
  readonly heads: Map<string, number>;
  /** By key, the position of its last record. Only if a batch of the append goes by keys. */
  readonly keyHeads: Float64Array | undefined;
}

/** An addressed batch is split among the workers, so it may hold several full messages. */
const FULL_ADDRESSED_BYTES = 4 * FULL_MESSAGE_BYTES;
const ADDRESSED = "addressed";

/** Records on their way out together: in one message by keys, or in one for each worker that they are addressed to. */
export class PendingBatch {
  readonly records: Buffer[] = [];
  /** The route of each record. */
  readonly routes: Route[] = [];
  readonly addresses: (Address | undefined)[] = [];
  readonly keys = new Set<Key>();
  readonly emittedAt = Date.now();
  readonly deadline: number;
  readonly receipt = new Deferred<Receipt>();
  bytes = 0;
  /** Of its first record, once it is sealed. */
  sequence = 0;
  sealedAt = 0;
  /** Of each record, from `addressedAt` on. */
  receivers: Peers[] = [];
  addressedAt = 0;
  /** With the replay log, of each record: its logs, and their partitions as bits. */
  readonly logs: (readonly LogName[])[] = [];
  readonly partitions: number[] = [];
  /** Set once it has been through an append, if any of it belongs in the log. By partition. */
  ends: readonly (PartitionEnd | undefined)[] | undefined;
  /** As bits: the partitions that were out of reach. */
  failedIn = 0;
  /** Whether the broker has refused one of its messages for some queue. */
  isPartial = false;
  /** On Redis Cluster, a receipt for each set of partitions that its records are in. */
  receipts: Map<number, Promise<Receipt>> | undefined;
  /** The receipt as a publisher hands it out. */
  watchedReceipt: Promise<Receipt> | undefined;
  /** Whether nobody is known to be waiting for that. */
  isUnawaited = false;

  constructor(
    readonly destination: string,
    timeoutMs: number,
  ) {
    this.deadline = performance.now() + timeoutMs;
  }

  /** On a single Redis, the position of its last record, or 0 if it has none. */
  get lastPosition(): number {
    const end = this.ends?.length === 1 && !this.failedIn ? this.ends[0] : undefined;
    return end ? end.position + this.sequence - end.sequence + this.records.length - 1 : 0;
  }

  /** Whether a record is in every log that it belongs in, and belongs in some. */
  isLogged(index: number): boolean {
    return this.ends !== undefined && this.partitions[index]! > 0 && !(this.partitions[index]! & this.failedIn);
  }

  get isAddressed(): boolean {
    return this.destination === ADDRESSED;
  }

  get isFull(): boolean {
    return this.bytes >= (this.isAddressed ? FULL_ADDRESSED_BYTES : FULL_MESSAGE_BYTES);
  }
}

/** Where a record belongs in the replay log. */
export interface Logging {
  readonly logs: readonly LogName[];
  /** As bits. */
  readonly partitions: number;
}

export interface BatcherOptions {
  /** Whether order holds across keys. Then only consecutive records share a batch. */
  totalOrder: boolean;
  timeoutMs: number;
  destinationOf(key: Key): string;
  /** Takes batches in the order in which they must be sent. */
  sealed(batch: PendingBatch): void;
}

/** Groups records into batches. Addressed ones keep their whole order, and the others at least that of each key. */
export class Batcher {
  readonly #open = new Map<string, PendingBatch>();
  /** Pins a key to its open batch, so that news about workers cannot put its next record into an earlier one. */
  readonly #openByKey = new Array<PendingBatch | undefined>(KEY_COUNT).fill(undefined);
  /** A barrier is a batch that no other may overtake or be overtaken by. While one is open, no other batch is. */
  #barrierIsOpen = false;

  constructor(private readonly options: BatcherOptions) {}

  get isEmpty(): boolean {
    return this.#open.size === 0;
  }

  add(record: Buffer, route: Route, address?: Address, isAddressed = false, logging?: Logging): PendingBatch {
    const batch = isAddressed ? this.#openBatch(ADDRESSED, true) : this.#batchFor(route);
    batch.records.push(record);
    batch.routes.push(route);
    batch.addresses.push(address);
    if (logging) {
      batch.logs.push(logging.logs);
      batch.partitions.push(logging.partitions);
    }
    batch.bytes += record.length;
    if (batch.isFull) this.#seal(batch);
    return batch;
  }

  sealAll(): void {
    for (const batch of this.#open.values()) this.#seal(batch);
  }

  #batchFor(route: Route): PendingBatch {
    if ("worker" in route) return this.#openBatch(`worker ${route.worker}`, true);
    if ("privateLog" in route) return this.#openBatch("private", true);
    const key = route[0]!;
    if (route.length > 1 || key === EVERYONE) {
      const batch = this.#openBatch(`keys ${route.join()}`, true);
      if (batch.keys.size === 0) for (const each of route) batch.keys.add(each);
      return batch;
    }
    let batch = this.#openByKey[key];
    if (!batch) {
      batch = this.#openByKey[key] = this.#openBatch(this.options.destinationOf(key), this.options.totalOrder);
      batch.keys.add(key);
    }
    return batch;
  }

  #openBatch(destination: string, isBarrier: boolean): PendingBatch {
    let batch = this.#open.get(destination);
    if (!batch) {
      if (isBarrier || this.#barrierIsOpen) this.sealAll();
      this.#barrierIsOpen = isBarrier;
      batch = new PendingBatch(destination, this.options.timeoutMs);
      this.#open.set(destination, batch);
    }
    return batch;
  }

  #seal(batch: PendingBatch): void {
    this.#open.delete(batch.destination);
    for (const key of batch.keys) this.#openByKey[key] = undefined;
    this.options.sealed(batch);
  }
}
