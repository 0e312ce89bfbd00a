import type { Socket } from "socket.io";
import type { Warnings } from "../base/warnings";
import { Flag } from "../protocol/record";
import type { EncodedPacket } from "./encoded-packet";
import type { FrameList } from "./frames";
import { hasBufferedPackets, isTransparent, tcpWriterOf, type Connection, type TcpWriter } from "./internals";
import type { Counters } from "./metrics";
import type { SlowConsumerMonitor } from "./slow-consumer-monitor";
import { UwsGuard } from "./uws-guard";

/** What all writers of a worker share. */
export interface WriterContext {
  readonly monitor: Pick<SlowConsumerMonitor, "limitBytes" | "suspect" | "holdText" | "evict">;
  readonly warnings: Pick<Warnings, "once">;
  readonly writes: Counters["writes"];
}

/** In rising priority. A writer that waits for a bulk write moves up when it is sent a prompt event. */
export enum Queued {
  No,
  Bulk,
  Prompt,
}

/** What a packet without data, such as a pong, counts for. */
const CONTROL_PACKET_BYTES = 16;

/** Engine.IO passes a packet's options on to its `packetCreate` listeners. */
interface WriteOptions {
  event?: object;
  compress?: boolean;
  wsPreEncodedFrame?: Buffer[];
}

const WRITER = Symbol("warren.writer");
type HasWriter = { [WRITER]?: ConnectionWriter };
type WithWriter = Connection & HasWriter;

/**
 * The way out to one client. Frames are gathered and written to its TCP socket together.
 *
 * Order holds against Engine.IO's own writes because frames are gathered only while its buffer is empty, and are
 * written out before it takes another packet or closes.
 */
export class ConnectionWriter {
  /** Which of the scheduler's queues it is in. */
  queued = Queued.No;
  #frames: FrameList | undefined;
  #transport: Connection["transport"] | undefined;
  #tcp: TcpWriter | undefined;
  #uws: UwsGuard | undefined;
  #bufferedBytes = 0;
  /** Remembers that frames may be gathered, until Engine.IO is given a packet or a listener, or is closed. */
  #mayGather = false;

  static of(socket: Socket, context: WriterContext): ConnectionWriter {
    // The socket has it too, because the way through its connection is three more cache misses for each event.
    return ((socket as Socket & HasWriter)[WRITER] ??= (socket.conn as WithWriter)[WRITER] ??=
      new ConnectionWriter(socket.conn, context));
  }

  private constructor(
    private readonly connection: Connection,
    private readonly context: WriterContext,
  ) {
    // What waited during an upgrade is sent right after it, and the guard for uWebSockets.js must see that too.
    if (connection.transport.name === "polling") connection.once("upgrade", ConnectionWriter.#afterUpgrade);
    // Functions that all connections share, so that an idle one costs no closure.
    connection.on("packetCreate", ConnectionWriter.#beforePacket);
    connection.on("newListener", ConnectionWriter.#checkAgain);
    connection.close = ConnectionWriter.#flushAndClose;
  }

  /** Takes the packet's frame for the next flush, if this connection allows it. */
  gather(packet: EncodedPacket, fannedOut: boolean): boolean {
    if (!packet.frame) return false;
    if (this.#frames) this.#frames = this.#frames.with(packet.frame, fannedOut);
    else if ((this.#mayGather ||= this.#allowsGathering())) this.#frames = packet.alone(fannedOut);
    else return false;
    this.#frames.holders++;
    return true;
  }

  /** The public path: polling, an upgrade in progress, compression, binary, custom parsers. */
  write(packet: EncodedPacket): void {
    const options: WriteOptions = {
      event: packet.parts,
      compress: !(packet.flags & Flag.Uncompressed),
      wsPreEncodedFrame: packet.frame && [packet.frame.buffer],
    };
    this.context.writes.engine++;
    for (const part of packet.parts) this.connection.write(part, options);
  }

  flush(): void {
    const frames = this.#frames;
    this.#frames = undefined;
    const tcp = this.#tcp;
    if (!frames || !tcp) return;
    const { writes, monitor } = this.context;
    writes[frames.writeTo(tcp)]++;
    if (tcp.queuedBytes > monitor.limitBytes) monitor.suspect(this);
  }

  /** Whether a volatile event should be dropped. A WebSocket counts as behind only when the kernel takes no more. */
  get isBehind(): boolean {
    const tcp = this.#findTcp();
    if (tcp) return tcp.queuedBytes > 0;
    return this.#uws ? this.#uws.backlogBytes > 0 : !this.connection.transport.writable;
  }

  get isOpen(): boolean {
    return this.connection.readyState !== "closed";
  }

  get hasBuffered(): boolean {
    return hasBufferedPackets(this.connection);
  }

  /** Bytes that wait in this process for the client. */
  get backlogBytes(): number {
    const unsentBytes = this.#findTcp()?.unsentBytes ?? this.#uws?.backlogBytes ?? 0;
    return (hasBufferedPackets(this.connection) ? this.#bufferedBytes : 0) + unsentBytes;
  }

  /** A closing handshake would wait behind the backlog, so the TCP socket itself goes. */
  evict(): void {
    this.#frames = undefined;
    this.#findTcp()?.tcp.destroy();
    this.#uws?.destroy();
    this.connection.close(true);
  }

  #allowsGathering(): boolean {
    const { connection } = this;
    // Another listener expects to see every packet.
    const isUnobserved = connection.listenerCount("packetCreate") === 1;
    return Boolean(this.#findTcp()) && connection.readyState === "open" && isTransparent(connection) && isUnobserved;
  }

  #findTcp(): TcpWriter | undefined {
    if (this.connection.transport !== this.#transport) {
      this.#transport = this.connection.transport;
      this.#mayGather = false;
      this.#uws = this.#guardUws();
      this.#tcp = this.#uws ? undefined : tcpWriterOf(this.connection, this.context.warnings);
    }
    return this.#tcp;
  }

  #guardUws(): UwsGuard | undefined {
    return UwsGuard.of(
      this.connection,
      (backlogBytes) => this.isOpen && this.context.monitor.evict(this, backlogBytes),
    );
  }

  static #afterUpgrade(this: WithWriter): void {
    this[WRITER]!.#findTcp();
  }

  static #beforePacket(
    this: WithWriter,
    { data, options }: { data?: string | { byteLength?: number }; options?: WriteOptions },
  ): void {
    const writer = this[WRITER]!;
    writer.flush();
    writer.#mayGather = false;
    if (!hasBufferedPackets(this)) writer.#bufferedBytes = 0;
    const length = typeof data === "string" ? data.length : (data?.byteLength ?? CONTROL_PACKET_BYTES);
    writer.#bufferedBytes += length;
    const { monitor } = writer.context;
    if (!this.transport.writable) monitor.holdText(writer, typeof data === "string" ? data : "", options?.event);
    const queuedBytes = writer.#findTcp()?.queuedBytes ?? writer.#uws?.backlogBytes ?? 0;
    if (writer.#bufferedBytes + queuedBytes > monitor.limitBytes) monitor.suspect(writer);
  }

  static #checkAgain(this: WithWriter): void {
    this[WRITER]!.#mayGather = false;
  }

  static #flushAndClose(this: WithWriter, discard?: boolean): void {
    this[WRITER]!.flush();
    this[WRITER]!.#mayGather = false;
    (Object.getPrototypeOf(this) as Connection).close.call(this, discard);
  }
}
