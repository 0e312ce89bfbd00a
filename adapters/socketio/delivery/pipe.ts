import { writeSync } from "node:fs";
import { Socket as TcpSocket } from "node:net";

interface TcpInternals {
  _writableState?: { writelen?: number };
  _handle?: { fd?: number; writeQueueSize?: number } | null;
}

const NO_DESCRIPTOR = -1;

/**
 * The TCP socket under a WebSocket. While nothing waits in Node's stream, bytes go straight to the kernel, which spares
 * the stream's request, callback and tick for each write. What the kernel does not take goes to the stream.
 */
export class Pipe {
  readonly #descriptor: number;

  static over(tcp: unknown): Pipe | undefined {
    return tcp instanceof TcpSocket ? new Pipe(tcp) : undefined;
  }

  private constructor(private readonly tcp: TcpSocket) {
    // Under TLS the descriptor carries ciphertext.
    const isPlain = Object.getPrototypeOf(tcp) === TcpSocket.prototype;
    this.#descriptor = (isPlain ? (tcp as TcpInternals)._handle?.fd : undefined) ?? NO_DESCRIPTOR;
  }

  /** Bytes in Node's stream. A write counts in full until it is complete. */
  get queuedBytes(): number {
    return this.tcp.writableLength;
  }

  /** Bytes that the kernel has yet to take. */
  get unsentBytes(): number {
    const { _writableState: state, _handle: handle } = this.tcp as TcpInternals;
    const writing = state?.writelen ?? 0;
    return this.queuedBytes - Math.max(writing - (handle?.writeQueueSize ?? writing), 0);
  }

  /** The buffer must not change afterwards. */
  write(bytes: Buffer): void {
    const written = this.#writeToKernel(bytes, bytes.length);
    if (written < bytes.length) this.#queue(bytes.subarray(written));
  }

  /** Writes the start of a buffer that is free for other use as soon as this returns. */
  writeBorrowed(bytes: Buffer, length: number): void {
    const written = this.#writeToKernel(bytes, length);
    if (written < length) this.#queue(Buffer.from(bytes.subarray(written, length)));
  }

  writeEach(buffers: Buffer[]): void {
    this.tcp.cork();
    for (const bytes of buffers) this.#queue(bytes);
    this.tcp.uncork();
  }

  destroy(): void {
    this.tcp.destroy();
  }

  #queue(bytes: Buffer): void {
    if (this.tcp.writable) this.tcp.write(bytes);
  }

  #writeToKernel(bytes: Buffer, length: number): number {
    const { tcp } = this;
    // A socket that is no longer writable may have closed its descriptor, and another may have the number by now.
    if (this.#descriptor < 0 || !tcp.writable || tcp.writableLength > 0) return 0;
    // Whoever has replaced the method expects to see every byte.
    if (tcp.write !== TcpSocket.prototype.write) return 0;
    try {
      return writeSync(this.#descriptor, bytes, 0, length);
    } catch {
      // The stream waits out a full buffer, and reports a broken connection.
      return 0;
    }
  }
}
