import type { Socket } from "socket.io";
import type { Payload } from "../../wire/payload";
import type { Position } from "../../wire/position";
import type { Target } from "../../wire/record";
import type { NamespaceAdapter } from "../namespace-adapter";
import type { History } from "./history";

/** A socket that can be resumed, on the worker that holds it. */
export interface Session {
  readonly socket: Socket;
  readonly adapter: NamespaceAdapter;
  /** The private id, which only the client knows. */
  readonly pid: string;
  readonly generation: number;
  epoch: number;
  history: History;
  /** `suspended` and `ended` are disconnects after which it can, and cannot, be resumed. */
  state: "live" | "suspended" | "ended";
  /** Where its worker stood when it was suspended. */
  suspendedAt?: Position;
  /** Set while what it missed is being replayed. */
  backlog?: Backlog;
}

export interface Backlog {
  /** The commands up to here have been applied. */
  appliedTo: Position;
  /** Live events that wait for the replay to end. */
  readonly held: HeldEvent[];
  heldBytes: number;
  /** Where each room was last joined since the resume, also if the socket seemed to be in it already. */
  readonly joins: Map<string, Position>;
}

export interface HeldEvent {
  readonly target: Target;
  readonly payload: Payload;
  readonly flags: number;
  /** 0 when it is not in the log, or was emitted on this worker. */
  readonly stamp: number;
  readonly position: Position;
}

/** Closes the connection in a way that makes a stock client come back and resume. */
export function bounce({ socket }: Session): void {
  socket.conn.close(true);
}
