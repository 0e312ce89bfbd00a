import { randomBytes } from "node:crypto";
import { fingerprint32 } from "farmhash";
import { malformed } from "../base/errors";
import { EVERYONE, KEY_COUNT } from "../routing/keys";
import { bytesOfMarks, distance, findMarks, hasMarks, readMark, writeMarks } from "./log-header";
import type { LogHeader, Placement, SentMark } from "./log-header";
import { decodeRecord, endOfRecord, Flag, type WireRecord } from "./record";
import { checkWireVersion, WIRE_VERSION } from "./versions";

export interface BatchHeader {
  readonly sender: string;
  /** The sequence number of the first record. */
  readonly sequence: number;
  /** When the first record was emitted, in milliseconds since 1970. */
  readonly emittedAt: number;
  readonly logHeader: Placement<SentMark>;
}

/** What an addressed batch tells one of its receivers. */
export interface Receiver {
  readonly id: string;
  /** All that the worker asked for in its changes up to this one is in this batch, or was in an earlier one. */
  readonly applied: number;
  /** With a log header: the position of the last record that was addressed to the worker before. */
  readonly previous: number;
}

export interface AddressedHeader extends BatchHeader {
  readonly receivers: readonly Receiver[];
  /** Above 0 for a catch-up: its number among this sender's, which exposes a repeat. */
  readonly catchUp: number;
  /** Of each record. They rise, and skip what was for others. */
  readonly sequences: readonly number[];
  /** Of each record: how many workers it goes to. */
  readonly copies: readonly number[];
}

/** One broker message: records from one sender, in order. */
export interface Batch extends Omit<BatchHeader, "logHeader"> {
  readonly logHeader: Placement;
  readonly records: WireRecord[];
  /** As for a {@link Receiver}, or 0 if the batch does not say. Absent when its sender never sends a catch-up. */
  readonly applied: number | undefined;
  readonly catchUp: number;
}

/*
 * 0xf7 | version u8 | checksum u32 | addressed u8 | logging u8 | sender 6 bytes | sequence u48 | emittedAt u48
 * | [epoch f64 | position f64]
 *
 * In a batch that is routed by keys, the records' numbers follow one by one. It goes on:
 *   [for each of the 257 keys, how far its head lies before the position, u32] | records
 * A batch that is addressed to workers goes on:
 *   catchUp u32 | count u16 | for each receiver: id 6 bytes, applied u32, how far `previous` lies before the position u32
 *   | for each record: its number less `sequence` u32, how many workers it goes to u8, record
 *
 * What is in brackets is there when the batch was logged on a single Redis. On Redis Cluster, the marks of
 * `log-header.ts` follow `emittedAt` instead. Numbers are little-endian. No UTF-8 text starts with 0xf7,
 * which tells a batch from a plain JSON event. The checksum is FarmHash `fingerprint32` of all that follows it. Workers
 * pass bodies on unread, and one damaged body would disconnect every client that got it.
 */
const MAGIC = 0xf7;
const BY_KEYS = 0;
const ADDRESSED = 1;
const AT = { checksum: 2, addressed: 6, logging: 7, sender: 8, sequence: 14, emittedAt: 20, epoch: 26, position: 34 };
const HEADER_BYTES = 26;
const LOGGED_HEADER_BYTES = 42;
const HEADS_BYTES = KEY_COUNT * 4;
/** `catchUp` and `count`. */
const ADDRESSED_HEADER_BYTES = 6;
const RECEIVER_BYTES = 14;
const RECORD_PREFIX_BYTES = 5;
const MAX_COPIES = 0xff;
export const SENDER_BYTES = 6;

enum Logging {
  Off,
  Done,
  Failed,
  Marked,
  MarkedInPart,
}

export function newSenderId(): string {
  return randomBytes(SENDER_BYTES).toString("hex");
}

export function isBatch(message: Buffer): boolean {
  return message[0] === MAGIC;
}

/** A batch that is routed by keys. */
export function encodeBatch(header: BatchHeader, records: readonly Buffer[]): Buffer {
  const log = singleOf(header);
  let at = bytesOfHeader(header);
  const message = start(BY_KEYS, header, at + (log ? HEADS_BYTES : 0) + bytesOf(records));
  for (let key = 0; log && key < KEY_COUNT; key++) at = message.writeUInt32LE(distance(log, log.headBefore(key)), at);
  for (const record of records) at += record.copy(message, at);
  return seal(message);
}

export function encodeAddressedBatch(header: AddressedHeader, records: readonly Buffer[]): Buffer {
  const { receivers, sequences, sequence } = header;
  const log = singleOf(header);
  let at = bytesOfHeader(header);
  const listBytes = ADDRESSED_HEADER_BYTES + receivers.length * RECEIVER_BYTES + records.length * RECORD_PREFIX_BYTES;
  const message = start(ADDRESSED, header, at + listBytes + bytesOf(records));
  at = message.writeUInt16LE(receivers.length, message.writeUInt32LE(header.catchUp, at));
  for (const { id, applied, previous } of receivers) {
    at = message.writeUInt32LE(applied, at + message.write(id, at, "hex"));
    at = message.writeUInt32LE(log ? distance(log, previous) : 0, at);
  }
  records.forEach((record, i) => {
    at = message.writeUInt32LE(sequences[i]! - sequence, at);
    message[at++] = Math.min(header.copies[i]!, MAX_COPIES);
    message.set(record, at);
    at += record.length;
  });
  return seal(message);
}

const bytesOf = (records: readonly Buffer[]): number => records.reduce((sum, { length }) => sum + length, 0);
const checksumOf = (message: Buffer): number => fingerprint32(message.subarray(AT.addressed));

/** The log header of a batch that was logged on a single Redis. */
const singleOf = ({ logHeader }: BatchHeader): LogHeader | undefined =>
  typeof logHeader === "object" && !hasMarks(logHeader) ? logHeader : undefined;

function bytesOfHeader({ logHeader }: BatchHeader): number {
  if (hasMarks(logHeader)) return HEADER_BYTES + bytesOfMarks(logHeader.marks);
  return typeof logHeader === "object" ? LOGGED_HEADER_BYTES : HEADER_BYTES;
}

function start(addressed: number, { sender, sequence, emittedAt, logHeader }: BatchHeader, bytes: number): Buffer {
  const message = Buffer.allocUnsafe(bytes);
  message[0] = MAGIC;
  message[1] = WIRE_VERSION;
  message[AT.addressed] = addressed;
  message.write(sender, AT.sender, "hex");
  message.writeUIntLE(sequence, AT.sequence, 6);
  message.writeUIntLE(emittedAt, AT.emittedAt, 6);
  if (hasMarks(logHeader)) {
    message[AT.logging] = logHeader.hasUnlogged ? Logging.MarkedInPart : Logging.Marked;
    writeMarks(message, HEADER_BYTES, logHeader.marks);
  } else if (typeof logHeader === "object") {
    message[AT.logging] = Logging.Done;
    message.writeDoubleLE(logHeader.epoch, AT.epoch);
    message.writeDoubleLE(logHeader.position, AT.position);
  } else {
    message[AT.logging] = logHeader ? Logging.Failed : Logging.Off;
  }
  return message;
}

function seal(message: Buffer): Buffer {
  message.writeUInt32LE(checksumOf(message), AT.checksum);
  return message;
}

/** Reads a whole batch as the worker `reader` sees it, or throws: no record of a damaged one is delivered. */
export function decodeBatch(message: Buffer, reader = ""): Batch {
  checkWireVersion(message[1]);
  const isAddressed = message[AT.addressed] === ADDRESSED;
  const logging: Logging = message[AT.logging] ?? Logging.Off;
  const isLogged = logging === Logging.Done;
  const hasUnlogged = logging === Logging.MarkedInPart;
  const markStarts = hasUnlogged || logging === Logging.Marked ? findMarks(message, HEADER_BYTES) : undefined;
  const restAt = markStarts?.pop() ?? (isLogged ? LOGGED_HEADER_BYTES : HEADER_BYTES);
  let at = restAt + (isAddressed ? ADDRESSED_HEADER_BYTES : isLogged ? HEADS_BYTES : 0);
  const receiversAt = at;
  if (isAddressed && message.length >= at) at += message.readUInt16LE(at - 2) * RECEIVER_BYTES;
  if (message.length < at || logging > Logging.MarkedInPart) throw malformed("a batch's header is damaged");
  if (message.readUInt32LE(AT.checksum) !== checksumOf(message)) throw malformed("a batch fails its checksum");

  const sequence = message.readUIntLE(AT.sequence, 6);
  const records = decodeRecords(message, at, sequence, isAddressed);
  const own = isAddressed ? findReceiver(message, receiversAt, at, reader) : undefined;
  const catchesUp = records.length > 0 && (records[0]!.flags & Flag.SenderCatchesUp) !== 0;
  let logHeader: Placement = logging === Logging.Failed ? "failed" : undefined;
  if (isLogged) logHeader = decodeLogHeader(message, own?.distance);
  if (markStarts) logHeader = { marks: markStarts.map((start) => readMark(message, start, own?.index)), hasUnlogged };
  return {
    sender: message.toString("hex", AT.sender, AT.sender + SENDER_BYTES),
    sequence,
    emittedAt: message.readUIntLE(AT.emittedAt, 6),
    logHeader,
    records,
    applied: own?.applied ?? (catchesUp ? 0 : undefined),
    catchUp: isAddressed ? message.readUInt32LE(restAt) : 0,
  };
}

function decodeRecords(message: Buffer, from: number, sequence: number, isAddressed: boolean): WireRecord[] {
  const records: WireRecord[] = [];
  for (let at = from; at < message.length;) {
    const recordAt = isAddressed ? at + RECORD_PREFIX_BYTES : at;
    const end = endOfRecord(message, recordAt);
    const offset = isAddressed ? message.readUInt32LE(at) : records.length;
    records.push(decodeRecord(message, recordAt, end, sequence + offset, isAddressed ? message[recordAt - 1] : 0));
    at = end;
  }
  return records;
}

/** A reader that is not listed must assume the worst: none of its changes applied, and the position before for it. */
function findReceiver(message: Buffer, from: number, to: number, id: string) {
  const wanted = parseInt(id, 16);
  for (let at = from; at < to; at += RECEIVER_BYTES) {
    if (message.readUIntBE(at, SENDER_BYTES) !== wanted) continue;
    const [applied, distance] = [message.readUInt32LE(at + SENDER_BYTES), message.readUInt32LE(at + SENDER_BYTES + 4)];
    return { index: (at - from) / RECEIVER_BYTES, applied, distance };
  }
  return { index: -1, applied: 0, distance: 1 };
}

function decodeLogHeader(message: Buffer, distanceToPrevious: number | undefined): LogHeader {
  const epoch = message.readDoubleLE(AT.epoch);
  const position = message.readDoubleLE(AT.position);
  if (!Number.isSafeInteger(epoch) || !Number.isSafeInteger(position))
    throw malformed("a batch's position is no integer");
  if (distanceToPrevious === undefined) {
    // What goes to a socket id moves the empty key's head too.
    const distanceOf = (log: number): number => message.readUInt32LE(LOGGED_HEADER_BYTES + Math.min(log, EVERYONE) * 4);
    return { epoch, position, headBefore: (log) => position - distanceOf(log) };
  }
  const previous = position - distanceToPrevious;
  return { epoch, position, previous, headBefore: () => previous };
}
