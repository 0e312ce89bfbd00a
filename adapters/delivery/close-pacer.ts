import type { EventEmitter } from "node:events";
import type { Socket as TcpSocket } from "node:net";
import { SlicedJob } from "../base/sliced-job";
import { tcpSocketOf, type Connection } from "./internals";

/*
 * Node reports all the sockets that have closed in one phase of the event loop, and each report runs ws, Engine.IO,
 * Socket.IO and the application's `disconnect` listeners. When a proxy drops thousands, nobody else would get an event
 * for a second. So each socket's `close` event is put off, and they are emitted in slices, in their order.
 */

/** Part of the work for a close can follow in the next tick, where no deadline is checked. */
const MAX_CLOSES_A_SLICE = 64;

/** Closes, and the handshakes that came after them. At most one for each socket. */
const waiting: (() => void)[] = [];
let reported = 0;

const job = new SlicedJob((deadline) => {
  const end = Math.min(waiting.length, reported + MAX_CLOSES_A_SLICE);
  while (reported < end && performance.now() < deadline) waiting[reported++]!();
  if (2 * reported >= waiting.length) {
    waiting.splice(0, reported);
    reported = 0;
  }
  return waiting.length > 0;
});

/** For a connection that is polling, it takes effect with the upgrade. It may be called more than once. */
export function paceClose(connection: Connection): void {
  if (connection.transport.name !== "polling") putOffClose.call(connection);
  else if (!connection.listeners("upgrade").includes(putOffClose)) connection.once("upgrade", putOffClose);
}

/** Applications count on hearing of a client's old socket's end before they meet its new one. */
export function afterEarlierCloses(admit: () => void): void {
  if (waiting.length === 0) admit();
  else waiting.push(admit);
}

function putOffClose(this: Connection): void {
  const tcp = tcpSocketOf(this);
  // Whoever has replaced the method expects to see each event when it happens.
  if (tcp && !Object.hasOwn(tcp, "emit")) tcp.emit = emitPaced;
}

/** All sockets share it, so that a socket costs no closure. */
function emitPaced(this: TcpSocket, event: string | symbol, ...args: unknown[]): boolean {
  const emitter = Object.getPrototypeOf(this) as EventEmitter;
  if (event !== "close") return emitter.emit.call(this, event, ...args);
  waiting.push(emitter.emit.bind(this, event, ...args));
  job.schedule();
  return true;
}
