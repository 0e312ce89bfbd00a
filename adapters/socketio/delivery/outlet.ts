import type { Socket } from "socket.io";
import { Flag } from "../../wire/record";
import type { FrameList } from "./frame-list";
import type { Parcel } from "./parcel";
import { Pipe } from "./pipe";

/*
 * The one module of the delivery path that reaches inside Engine.IO and ws. It checks for what it needs on each
 * transport, and whatever is missing sends that connection down the public path.
 */

interface EnginePacket {
  data?: string | { byteLength?: number };
}

interface Connection {
  [OUTLET]?: Outlet;
  readonly server: { opts: { perMessageDeflate?: unknown } };
  readonly transport: { name: string; writable: boolean; socket?: { _socket?: unknown } };
  readonly writeBuffer?: EnginePacket[];
  readonly upgrading?: boolean;
  readonly readyState: string;
  write(part: string | Buffer, options: object): unknown;
  close(discard?: boolean): void;
  on(event: "packetCreate", listener: (this: Connection, packet: EnginePacket) => void): unknown;
  on(event: "newListener", listener: (this: Connection) => void): unknown;
  listenerCount(event: string): number;
}

/** Hears of outlets whose backlog has passed the limit. */
export interface BacklogWatch {
  readonly limitBytes: number;
  suspect(outlet: Outlet): void;
}

export enum Queued {
  No,
  Bulk,
  Prompt,
}

const OUTLET = Symbol("warren.outlet");

/**
 * The way out to one client. Frames are gathered and written to its TCP socket together.
 *
 * Order holds against Engine.IO's own writes because frames are gathered only while its buffer is empty, and are
 * written out before it takes another packet or closes.
 */
export class Outlet {
  /** Which of the writer's queues it is in. */
  queued = Queued.No;
  #frames: FrameList | undefined;
  #transport: Connection["transport"] | undefined;
  #pipe: Pipe | undefined;
  #bufferedBytes = 0;
  /** The last check's yes, which holds until Engine.IO is given a packet or a listener, or is closed. */
  #knownDirect = false;

  static of(socket: Socket, watch: BacklogWatch): Outlet {
    const connection = socket.conn as unknown as Connection;
    return (connection[OUTLET] ??= new Outlet(connection, watch));
  }

  private constructor(
    private readonly connection: Connection,
    private readonly watch: BacklogWatch,
  ) {
    // Functions that all connections share, so that an idle one costs no closure.
    connection.on("packetCreate", Outlet.#beforePacket);
    connection.on("newListener", Outlet.#checkAgain);
    connection.close = Outlet.#flushAndClose;
  }

  /** Takes the parcel's frame for the next flush, if this connection allows it. */
  gather(parcel: Parcel, fannedOut: boolean): boolean {
    if (!parcel.frame) return false;
    if (this.#frames) this.#frames = this.#frames.with(parcel.frame, fannedOut);
    else if ((this.#knownDirect ||= this.#isDirect())) this.#frames = parcel.alone(fannedOut);
    else return false;
    this.#frames.holders++;
    return true;
  }

  /** The public path: polling, an upgrade in progress, compression, binary, custom parsers. */
  write(parcel: Parcel): void {
    const options = {
      compress: !(parcel.flags & Flag.Uncompressed),
      wsPreEncodedFrame: parcel.frame && [parcel.frame.buffer],
    };
    for (const part of parcel.parts) this.connection.write(part, options);
  }

  flush(): void {
    const frames = this.#frames;
    this.#frames = undefined;
    const pipe = this.#pipe;
    if (!frames || !pipe) return;
    frames.writeTo(pipe);
    if (pipe.queuedBytes > this.watch.limitBytes) this.watch.suspect(this);
  }

  /** Whether a volatile event should be dropped. A WebSocket counts as behind only when the kernel takes no more. */
  get isBehind(): boolean {
    const pipe = this.#findPipe();
    return pipe ? pipe.queuedBytes > 0 : !this.connection.transport.writable;
  }

  get isOpen(): boolean {
    return this.connection.readyState !== "closed";
  }

  /** Bytes that wait in this process for the client. */
  get backlogBytes(): number {
    const buffered = this.connection.writeBuffer?.length ? this.#bufferedBytes : 0;
    return buffered + (this.#findPipe()?.unsentBytes ?? 0);
  }

  /** A closing handshake would wait behind the backlog, so the TCP socket itself goes. */
  evict(): void {
    this.#frames = undefined;
    this.#findPipe()?.destroy();
    this.connection.close(true);
  }

  #isDirect(): boolean {
    const { connection } = this;
    return (
      this.#findPipe() !== undefined &&
      connection.writeBuffer?.length === 0 &&
      connection.readyState === "open" &&
      !connection.upgrading &&
      !connection.server.opts.perMessageDeflate &&
      // Another listener expects to see every packet.
      connection.listenerCount("packetCreate") === 1
    );
  }

  #findPipe(): Pipe | undefined {
    const { transport } = this.connection;
    if (transport !== this.#transport) {
      this.#transport = transport;
      this.#knownDirect = false;
      this.#pipe = transport.name === "websocket" ? Pipe.over(transport.socket?._socket) : undefined;
    }
    return this.#pipe;
  }

  static #beforePacket(this: Connection, { data }: EnginePacket): void {
    const outlet = this[OUTLET]!;
    outlet.flush();
    outlet.#knownDirect = false;
    if (!this.writeBuffer?.length) outlet.#bufferedBytes = 0;
    outlet.#bufferedBytes += typeof data === "string" ? data.length : (data?.byteLength ?? 0);
    const bytes = outlet.#bufferedBytes + (outlet.#findPipe()?.queuedBytes ?? 0);
    if (bytes > outlet.watch.limitBytes) outlet.watch.suspect(outlet);
  }

  static #checkAgain(this: Connection): void {
    this[OUTLET]!.#knownDirect = false;
  }

  static #flushAndClose(this: Connection, discard?: boolean): void {
    this[OUTLET]!.flush();
    Outlet.#checkAgain.call(this);
    (Object.getPrototypeOf(this) as Connection).close.call(this, discard);
  }
}

/** Calls the listeners of `socket.onAnyOutgoing`, as Socket.IO's own adapter does. */
export function notifyOutgoing(socket: Socket, parcel: Parcel): void {
  const { _anyOutgoingListeners: listeners } = socket as unknown as {
    _anyOutgoingListeners?: ((...data: unknown[]) => void)[];
  };
  if (listeners?.length) for (const listener of listeners.slice()) listener.apply(socket, parcel.data);
}
