const FINAL_TEXT_FRAME = 0x81;
const LENGTH_IN_2_BYTES = 126;
const LENGTH_IN_8_BYTES = 127;

/**
 * An unmasked WebSocket text frame that holds `prefix`, `body` and `suffix`, the last over the end of `body`.
 * Its parts are copied together only where they are written from.
 */
export class Frame {
  readonly bytes: number;
  readonly #payloadBytes: number;
  #buffer: Buffer | undefined;

  constructor(
    private readonly prefix: Buffer,
    private readonly body: string | Buffer,
    private readonly suffix: string,
  ) {
    const length = (this.#payloadBytes = prefix.length + Buffer.byteLength(body) + Math.max(suffix.length - 1, 0));
    this.bytes = length + (length < LENGTH_IN_2_BYTES ? 2 : length <= 0xffff ? 4 : 10);
  }

  /** The frame by itself, made once. */
  get buffer(): Buffer {
    if (!this.#buffer) this.copyTo((this.#buffer = Buffer.allocUnsafe(this.bytes)), 0);
    return this.#buffer;
  }

  copyTo(target: Buffer, at: number): void {
    const { prefix, body, suffix } = this;
    const length = this.#payloadBytes;
    const end = at + this.bytes;
    target[at] = FINAL_TEXT_FRAME;
    if (length < LENGTH_IN_2_BYTES) {
      target[at + 1] = length;
    } else if (length <= 0xffff) {
      target[at + 1] = LENGTH_IN_2_BYTES;
      target.writeUInt16BE(length, at + 2);
    } else {
      target[at + 1] = LENGTH_IN_8_BYTES;
      target.writeBigUInt64BE(BigInt(length), at + 2);
    }
    target.set(prefix, end - length);
    const bodyStart = end - length + prefix.length;
    if (typeof body === "string") target.write(body, bodyStart);
    else target.set(body, bodyStart);
    if (suffix) target.write(suffix, end - suffix.length, "latin1");
  }
}
