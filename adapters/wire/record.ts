import { KEY_COUNT, type Key } from "../routing/keys";
import { malformed } from "./errors";
import { Kind, type Payload } from "./payload";

/** Whom an event or a command is for. No room means the whole namespace. */
export interface Target {
  readonly namespace: string;
  readonly rooms: readonly string[];
  readonly except: readonly string[];
}

export const Flag = {
  /** May be dropped for a client that is behind. */
  Volatile: 1,
  Uncompressed: 2,
  /** Never logged, so never replayed. */
  Transient: 4,
} as const;

/** One event or command, as a worker reads it. */
export interface WireRecord extends Target, Payload {
  readonly flags: number;
  /** The first key that it was sent on, for statistics. */
  readonly key: Key;
}

export const NO_ROOMS: readonly string[] = [];

/*
 * kind u8 | flags u8 | key u16 | target's length u32 | body's length u32 | target | body
 *
 * The target is the name of one room of the main namespace or, with LISTED, JSON: [namespace, rooms, except].
 */
const HEADER_BYTES = 12;
const LISTED = 128;
const PRINTABLE_ASCII = /^[ -~]+$/;
const OPEN_BRACKET = 0x5b;
const CLOSE_BRACKET = 0x5d;

export function encodeRecord(target: Target, { kind, body }: Payload, flags: number, key: Key): Buffer {
  const { namespace, rooms, except } = target;
  const room = rooms.length === 1 && except.length === 0 && namespace === "/" ? rooms[0] : undefined;
  // Socket.IO lets a number be a room, and JSON keeps it one. It also keeps a lone surrogate.
  const listed = typeof room !== "string" || !PRINTABLE_ASCII.test(room);
  const address = listed ? JSON.stringify([namespace, rooms, except]) : room;
  const addressBytes = listed ? Buffer.byteLength(address) : address.length;
  const bodyBytes = Buffer.byteLength(body);
  const bodyStart = HEADER_BYTES + addressBytes;

  const record = Buffer.allocUnsafe(bodyStart + bodyBytes);
  record[0] = kind;
  record[1] = listed ? flags | LISTED : flags;
  record.writeUInt16LE(key, 2);
  record.writeUInt32LE(addressBytes, 4);
  record.writeUInt32LE(bodyBytes, 8);
  if (typeof body === "string") {
    record.write(address + body, HEADER_BYTES);
  } else {
    record.write(address, HEADER_BYTES);
    record.set(body, bodyStart);
  }
  return record;
}

export function isTransient(record: Buffer): boolean {
  return (record[1]! & Flag.Transient) !== 0;
}

/** Where the record that starts at `at` ends. */
export function endOfRecord(bytes: Buffer, at: number): number {
  if (at + HEADER_BYTES > bytes.length) throw malformed("a record's header is cut short");
  const end = at + HEADER_BYTES + bytes.readUInt32LE(at + 4) + bytes.readUInt32LE(at + 8);
  if (end > bytes.length) throw malformed("a record is cut short");
  return end;
}

/** Reads the record from `at` to `end`, which {@link endOfRecord} gave. Its body is a view of `bytes`. */
export function decodeRecord(bytes: Buffer, at: number, end: number): WireRecord {
  const kind: Kind = bytes[at]!;
  const flags = bytes[at + 1]!;
  const key = bytes.readUInt16LE(at + 2);
  const bodyStart = at + HEADER_BYTES + bytes.readUInt32LE(at + 4);
  if (kind < Kind.Json || kind > Kind.Command || key >= KEY_COUNT) throw malformed("a record has no known kind or key");
  if (
    kind === Kind.Json &&
    (bodyStart === end || bytes[bodyStart] !== OPEN_BRACKET || bytes[end - 1] !== CLOSE_BRACKET)
  ) {
    throw malformed("an event is not a JSON array");
  }
  const body = bytes.subarray(bodyStart, end);
  if ((flags & LISTED) === 0) {
    const room = bytes.toString("latin1", at + HEADER_BYTES, bodyStart);
    return { namespace: "/", rooms: [room], except: NO_ROOMS, kind, body, flags, key };
  }
  const [namespace, rooms, except] = parseLists(bytes.toString("utf8", at + HEADER_BYTES, bodyStart));
  return { namespace, rooms, except, kind, body, flags: flags & ~LISTED, key };
}

function parseLists(json: string): [string, string[], string[]] {
  let lists: unknown;
  try {
    lists = JSON.parse(json);
  } catch {
    throw malformed("a record's rooms are not JSON");
  }
  if (!Array.isArray(lists) || typeof lists[0] !== "string" || !Array.isArray(lists[1]) || !Array.isArray(lists[2])) {
    throw malformed("a record's rooms have the wrong shape");
  }
  return lists as [string, string[], string[]];
}
