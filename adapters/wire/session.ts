import type { Key } from "../routing/keys";
import { checkVersion } from "../base/errors";
import type { Position } from "./position";

/** A time that a socket spent in a room. */
export interface Stay {
  readonly room: string;
  readonly key: Key;
  readonly from: Position;
  /** Absent while it is still there. */
  to?: Position;
  /** The stamp after which its worker received the key, once that is known. */
  followedAfter?: number;
  /** Middleware took the room away. The stay entitles the socket to nothing, and still counts for `except`. */
  revoked?: true;
}

/** What another worker needs to resume a socket. */
export interface SavedSession {
  readonly sid: string;
  readonly namespace: string;
  readonly epoch: number;
  /** Rises with each resume. Only the latest may save. */
  readonly generation: number;
  /** The worker that held the socket. */
  readonly worker: string;
  readonly data: unknown;
  /** Nothing before this can be replayed. */
  readonly since: Position;
  /** Commands up to here have had their effect on `stays`. */
  readonly savedAt: Position;
  readonly stays: Stay[];
}

const VERSION = 1;

export function encodeSession(session: SavedSession): string {
  return JSON.stringify({ version: VERSION, ...session });
}

export function decodeSession(json: string): SavedSession {
  const session = JSON.parse(json) as SavedSession & { version: unknown };
  checkVersion("A session", session.version, VERSION);
  return session;
}
