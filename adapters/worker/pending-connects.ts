import { PacketType } from "socket.io-parser";
import { ignore } from "../base/promises";
import { WaitingBudget } from "../base/waiting-budget";
import type { Connection } from "../delivery/internals";
import { parsedBytesOf, spanAt } from "../protocol/json-spans";

/** Of a packet's `auth`, which anyone can send, and which Socket.IO keeps parsed for as long as the socket lives. */
const MAX_CHARACTERS = 1024 * 1024;
const MAX_VALUES = 4096;

const MAX_PENDING_BYTES = 16 * 1024 * 1024;
/** The heap that a socket takes while it is in middleware. */
const SOCKET_BYTES = 4096;
/** Middleware goes on after its connection has closed, and nothing tells when it is done. */
const LONGEST_MIDDLEWARE_MS = 10_000;

const ANSWER = new RegExp(`^[${PacketType.CONNECT}${PacketType.CONNECT_ERROR}]`);

/** Bounds the CONNECT packets that are in middleware, or whose answers the client has yet to fetch. */
export class PendingConnects {
  readonly #budget = new WaitingBudget<Connection>(MAX_PENDING_BYTES, ignore);
  readonly #unanswered = new WeakMap<Connection, UnansweredConnects>();

  /** Returns the code of a refusal, if the packet may not be parsed. Its JSON starts at `start`. */
  add(connection: Connection, text: string, start: number): string | undefined {
    if (text.length > MAX_CHARACTERS) return "PAYLOAD_TOO_LARGE";
    const span = spanAt(text, start);
    if (span.commas + span.containers > MAX_VALUES) return "PAYLOAD_TOO_LARGE";
    // A character takes up to two bytes.
    const release = this.#budget.hold(connection, SOCKET_BYTES + 2 * text.length + parsedBytesOf(span));
    if (!release) return "RATE_LIMITED";
    (this.#unanswered.get(connection) ?? this.#follow(connection)).push(release);
    return undefined;
  }

  /** Listens only while something is unanswered, so that an idle connection costs nothing. */
  #follow(connection: Connection): UnansweredConnects {
    const unanswered: UnansweredConnects = [];
    const onClose = () => setTimeout(releaseAll, LONGEST_MIDDLEWARE_MS, unanswered).unref();
    const onFlush = (packets: { type: string; data?: unknown }[]): void => {
      for (const { type, data } of packets) {
        if (type === "message" && typeof data === "string" && ANSWER.test(data)) unanswered.shift()?.();
      }
      if (unanswered.length > 0) return;
      connection.off("flush", onFlush).off("close", onClose);
      this.#unanswered.delete(connection);
    };
    connection.on("flush", onFlush).on("close", onClose);
    this.#unanswered.set(connection, unanswered);
    return unanswered;
  }
}

/** For each packet, the function that gives its share of the budget back. */
type UnansweredConnects = (() => void)[];

function releaseAll(unanswered: UnansweredConnects): void {
  for (const release of unanswered) release();
}
