import type { EventEmitter } from "node:events";
import type { IncomingMessage } from "node:http";
import { Socket as TcpSocket } from "node:net";
import type { Server } from "socket.io";
import { EvictingPool } from "../base/evicting-pool";
import { abandon, tcpSocketOf, type Connection } from "../delivery/internals";

/** These bytes are outside the heap. A server that takes larger packets gets room for several. */
const MAX_BYTES = 256 * 1024 * 1024;
const LEAST_PACKETS = 16;
/** Each read is kept as a buffer of its own, on the heap, so a trickle counts for more than its bytes. */
const READ_BYTES = 2048;

type Holder = Connection | TcpSocket;

/**
 * Bounds what all clients together have begun to send and not finished: a WebSocket message, the body of a POST, a
 * packet without its attachments. Past the bound, those that hold the most are disconnected.
 */
export class UnfinishedInput {
  readonly #pool: EvictingPool<Holder>;
  /** Holders that release their bytes when they close. */
  readonly #followed = new WeakSet<Holder>();
  /** ws has each read first. If that finished a packet, as most do, there is nothing to count. */
  #finishedOn: TcpSocket | undefined;

  constructor(io: Server, onEvicted: () => void) {
    const maxBytes = Math.max(MAX_BYTES, LEAST_PACKETS * (io.engine.opts.maxHttpBufferSize ?? 0));
    this.#pool = new EvictingPool(maxBytes, (holder) => {
      onEvicted();
      if (holder instanceof TcpSocket) holder.destroy();
      else abandon(holder);
    });
    const afterRead = (tcp: TcpSocket, bytes: number): void => {
      if (this.#finishedOn !== tcp && !tcp.destroyed) this.add(tcp, READ_BYTES + bytes);
      this.#finishedOn = undefined;
    };
    // All WebSockets share it, so that an idle one costs no closure.
    function onData(this: TcpSocket, { length }: Buffer): void {
      afterRead(this, length);
    }
    // Engine.IO asks for the headers of an upgrade just before ws begins to read.
    io.engine.on("headers", (_headers, { headers, socket }: IncomingMessage) => {
      const isWebSocket = headers.upgrade?.toLowerCase() === "websocket" && socket instanceof TcpSocket;
      if (isWebSocket) process.nextTick(() => socket.off("data", onData).on("data", onData));
    });
  }

  add(holder: Holder, bytes: number): void {
    if (!this.#followed.has(holder)) (holder as EventEmitter).once("close", () => this.release(holder));
    this.#followed.add(holder);
    this.#pool.add(holder, bytes);
  }

  release(holder: Holder): void {
    this.#pool.release(holder);
  }

  /** Counts the body of a request from the moment at which Engine.IO begins to read it. */
  followBody(request: IncomingMessage): void {
    const { socket } = request;
    if (!(socket instanceof TcpSocket)) return;
    request.once("resume", () => request.on("data", ({ length }: Buffer) => this.add(socket, READ_BYTES + length)));
    request.once("close", () => this.release(socket));
  }

  /** The connection has had a whole packet of Engine.IO. */
  finished(connection: Connection): void {
    if ((this.#finishedOn = tcpSocketOf(connection))) this.release(this.#finishedOn);
  }
}
