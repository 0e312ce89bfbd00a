import type { Socket } from "socket.io";
import type { PacketEncoder } from "../delivery/encoded-packet";
import type { Checkpoint } from "../protocol/checkpoint";
import type { Payload } from "../protocol/payload";
import type { Target } from "../protocol/record";
import type { RoomTimeline } from "./room-timeline";

/** A socket that can be resumed, on the worker that holds it. */
export interface Session {
  readonly socket: Socket;
  readonly encoder: PacketEncoder;
  /** The private id, which only the client knows. */
  readonly pid: string;
  readonly generation: number;
  readonly timeline: RoomTimeline;
  /** How often it has been written to Redis. */
  writes: number;
  /** Whether Redis may still have it as its last worker saved it. */
  hasFormerSave: boolean;
  /** A hash of the data that Redis has. Without it, the next save writes all of the session, and not only its changes. */
  savedData?: string;
  /** `suspended` and `ended` are disconnects after which it can, and cannot, be resumed. */
  state: "live" | "suspended" | "ended";
  /** Where its worker stood when it was suspended. */
  suspendedAt?: Checkpoint;
  /** Set while what it missed is being replayed. */
  backlog?: Backlog;
}

export interface Backlog {
  /** The commands up to here have been applied. */
  appliedTo: Checkpoint;
  /** What waits for the replay to end: live events, and functions that write the replies to the client's own. */
  readonly held: (HeldEvent | (() => void))[];
  heldBytes: number;
  /** Where each room was last joined since the resume, also if the socket seemed to be in it already. */
  readonly joins: Map<string, Checkpoint>;
}

export interface HeldEvent {
  readonly target: Target;
  readonly payload: Payload;
  readonly flags: number;
  /** 0 when it is not in the log, or was emitted on this worker. */
  readonly position: number;
  readonly checkpoint: Checkpoint;
}

/** Closes the connection in a way that makes a stock client come back and resume. */
export function forceReconnect({ socket }: Session): void {
  socket.conn.close(true);
}
