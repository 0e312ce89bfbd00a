import type { Key } from "../routing/keys";
import { SENDER_BYTES, type Sequence } from "./batch";
import { checkVersion } from "../base/errors";
import { decodeRecord, endOfRecord, type WireRecord } from "./record";

/** A key's log, or the private log of the session with this id. */
export type LogName = Key | string;

/** A record with what orders it: `serial` among its sender's records, `stamp` among all that were logged. */
export interface LoggedRecord {
  readonly record: WireRecord;
  readonly sender: string;
  readonly serial: number;
  readonly stamp: number;
}

/** The end of every key's log at one moment, as the sequence that the next record would get. */
export type LogEnd = Sequence;

/** What the outbox needs of the replay log. */
export interface LogWriter {
  /**
   * Reserves `count` stamps and appends one entry to each log, all at once.
   * Resolves with the end of the logs just before, and rejects within a second when it cannot.
   */
  append(count: number, entries: Map<LogName, EntryDraft>): Promise<LogEnd>;
}

/*
 * version u8 | sender 6 bytes | serial u48 | for each record: index u32, record
 *
 * An append numbers its records from 0. A record's index adds to the append's first serial and to its first stamp.
 */
const VERSION = 1;
const HEADER_BYTES = 13;
const INDEX_BYTES = 4;

/** Gathers the records that one append adds to one log. */
export class EntryDraft {
  readonly #records: Buffer[] = [];
  readonly #indexes: number[] = [];
  #bytes = HEADER_BYTES;

  constructor(
    private readonly sender: string,
    readonly serial: number,
  ) {}

  get lastIndex(): number {
    return this.#indexes.at(-1)!;
  }

  add(index: number, record: Buffer): void {
    this.#indexes.push(index);
    this.#records.push(record);
    this.#bytes += INDEX_BYTES + record.length;
  }

  encode(): Buffer {
    const entry = Buffer.allocUnsafe(this.#bytes);
    entry[0] = VERSION;
    entry.write(this.sender, 1, "hex");
    let at = entry.writeUIntLE(this.serial, 1 + SENDER_BYTES, 6);
    this.#records.forEach((record, i) => {
      at = entry.writeUInt32LE(this.#indexes[i]!, at);
      entry.set(record, at);
      at += record.length;
    });
    return entry;
  }
}

export function decodeEntry(entry: Buffer, firstStamp: number): LoggedRecord[] {
  checkVersion("A log entry", entry[0], VERSION);
  const sender = entry.toString("hex", 1, 1 + SENDER_BYTES);
  const firstSerial = entry.readUIntLE(1 + SENDER_BYTES, 6);
  const records: LoggedRecord[] = [];
  for (let at = HEADER_BYTES; at < entry.length;) {
    const index = entry.readUInt32LE(at);
    const end = endOfRecord(entry, at + INDEX_BYTES);
    const record = decodeRecord(entry, at + INDEX_BYTES, end);
    records.push({ record, sender, serial: firstSerial + index, stamp: firstStamp + index });
    at = end;
  }
  return records;
}
