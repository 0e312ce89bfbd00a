import type { SharedLog } from "../routing/partitions";
import { SENDER_BYTES } from "./batch";
import type { LogHeader } from "./log-header";
import { decodeRecord, endOfRecord, type WireRecord } from "./record";
import { checkStoredVersion } from "./versions";

/** A shared log, or the private log of the session with this id. */
export type LogName = SharedLog | string;

/** A record with what orders it: `sequence` among its sender's records, `position` in its partition. */
export interface LoggedRecord {
  readonly record: WireRecord;
  readonly sender: string;
  readonly sequence: number;
  readonly partition: number;
  readonly position: number;
  /** The other partitions that its append wrote to, as bits. */
  readonly siblings: number;
  /** When it was appended, in microseconds by Redis's clock, or 0. */
  readonly at: number;
}

/** What one append adds to one partition. */
export interface Append {
  /** It reserves this many positions, one for each record, also for those that are not logged here. */
  readonly count: number;
  readonly lastSequence: number;
  readonly entries: Map<LogName, EntryEncoder>;
  readonly siblings: number;
  /** Absent from a sender that goes by keys alone. */
  readonly addressees: Map<string, Addressee> | undefined;
  /** Without it, the answer's `headBefore` cannot be used. */
  readonly needsKeyHeads: boolean;
}

/** What a sender knows of one worker, as it appends. */
export interface Addressee {
  /** The last of the worker's changes that the sender has applied. */
  readonly applied: number;
  /** The index of the append's last logged record that is addressed to the worker, or −1. */
  lastIndex: number;
}

/** The end of the logs just before an append, and what Redis knows of the workers that watch them. */
export interface Appended extends LogHeader {
  /** By worker: the position of the last record that was addressed to it. */
  readonly heads: Map<string, number>;
  /** By log: workers that joined a room under it in a change which the sender lacks. They need all its records. */
  readonly ahead: Map<SharedLog, string[]>;
  /** Whether a sender that goes by keys alone has written lately. */
  readonly hasKeyedWriter: boolean;
}

/** A worker tells Redis of its joins before senders know of them. */
export interface WatchRequest {
  /** For each key, the last of the worker's changes that added a topic under it, or 0. */
  readonly changes: Uint32Array;
  /** The logs of the joins since the last request. */
  readonly keys: readonly SharedLog[];
  /** When the first of them was called, on this machine's monotonic clock. */
  readonly since: number;
  /** The worker has had all up to here. So Redis looks no further back, and has lost records if it ends before. */
  readonly reached: { readonly epoch: number; readonly position: number };
}

export interface Watched {
  /** The end of the logs, as the header that the worker's next batch would get. */
  readonly end: LogHeader;
  /** Whatever the keys' logs hold up to this position was appended before the joins. */
  readonly after: number;
  /** The keys whose logs hold something after it, which its sender may have skipped. */
  readonly unread: SharedLog[];
}

/** One partition of the replay log, as senders and a sequencer see it. Each call rejects within a second when it cannot. */
export interface LogPartition {
  append(append: Append): Promise<Appended>;
  /** From now on, every append tells its sender what this worker needs. It lapses unless it is repeated. */
  watch(request: WatchRequest): Promise<Watched>;
  /**
   * Pages of the records of several logs, each from after its own start and up to `upTo`, once and by position.
   * A log that cannot be proved whole is passed to `lost` and left out. Without `lost`, it throws.
   */
  read(
    epoch: number,
    starts: Map<LogName, number>,
    upTo: number,
    lost?: (name: LogName) => void,
  ): AsyncIterable<LoggedRecord[]>;
  /**
   * Something that belongs in these logs is not there, so nobody may read them across this moment.
   * A worker's id names a log that stands for all of its sessions.
   */
  noteHoles(names: Iterable<LogName>): void;
  /** The shared logs that got a hole within that time. */
  recentHoles(ms: number): Promise<SharedLog[]>;
  /** Resolves once the sender's records up to `sequence` have been appended or given up, or it has fallen silent. */
  awaitWriter(sender: string, sequence: number): Promise<void>;
}

export interface Log {
  readonly partitions: readonly LogPartition[];
  /** Why a partition is out of reach, if one is. */
  readonly fault: string | undefined;
  /** This process's records up to here have been appended everywhere, or given up. */
  settled(sequence: number): void;
  /** Whether a worker has been in touch with Redis in the last seconds. */
  isWatching(worker: string): Promise<boolean>;
}

/*
 * version u8 | sender 6 bytes | sequence u48 | [siblings u16] | for each record: index u32, record
 *
 * An append numbers its records from 0. That index adds to the append's first sequence number and first position.
 * Version 2 has `siblings`, and is written only where there are some, which takes Redis Cluster.
 */
const [ALONE, WITH_SIBLINGS] = [1, 2];
const SIBLINGS_BYTES = 2;
const HEADER_BYTES = 13;
const INDEX_BYTES = 4;

/** Gathers the records that one append adds to one log. */
export class EntryEncoder {
  readonly #records: Buffer[] = [];
  readonly #indexes: number[] = [];
  #bytes = HEADER_BYTES;

  constructor(
    private readonly sender: string,
    readonly sequence: number,
  ) {}

  get lastIndex(): number {
    return this.#indexes.at(-1)!;
  }

  add(index: number, record: Buffer): void {
    this.#indexes.push(index);
    this.#records.push(record);
    this.#bytes += INDEX_BYTES + record.length;
  }

  encode(siblings = 0): Buffer {
    const entry = Buffer.allocUnsafe(this.#bytes + (siblings ? SIBLINGS_BYTES : 0));
    entry[0] = siblings ? WITH_SIBLINGS : ALONE;
    entry.write(this.sender, 1, "hex");
    let at = entry.writeUIntLE(this.sequence, 1 + SENDER_BYTES, 6);
    if (siblings) at = entry.writeUInt16LE(siblings, at);
    this.#records.forEach((record, i) => {
      at = entry.writeUInt32LE(this.#indexes[i]!, at);
      entry.set(record, at);
      at += record.length;
    });
    return entry;
  }
}

export function decodeEntry(entry: Buffer, firstPosition: number, partition = 0, appendedAt = 0): LoggedRecord[] {
  checkStoredVersion("log entry", entry[0], WITH_SIBLINGS);
  const sender = entry.toString("hex", 1, 1 + SENDER_BYTES);
  const firstSequence = entry.readUIntLE(1 + SENDER_BYTES, 6);
  const records: LoggedRecord[] = [];
  const siblings = entry[0] === WITH_SIBLINGS ? entry.readUInt16LE(HEADER_BYTES) : 0;
  for (let at = HEADER_BYTES + (siblings ? SIBLINGS_BYTES : 0); at < entry.length;) {
    const index = entry.readUInt32LE(at);
    const end = endOfRecord(entry, at + INDEX_BYTES);
    const record = decodeRecord(entry, at + INDEX_BYTES, end, firstSequence + index);
    const position = firstPosition + index;
    records.push({ record, sender, sequence: record.sequence, partition, position, siblings, at: appendedAt });
    at = end;
  }
  return records;
}
