const FINAL_TEXT_FRAME = 0x81;
const LENGTH_IN_2_BYTES = 126;
const LENGTH_IN_8_BYTES = 127;

/** An unmasked WebSocket text frame that holds `prefix`, `body` and `suffix`, the last over the end of `body`. */
export function textFrame(prefix: Buffer, body: string | Buffer, suffix: string): Buffer {
  const bodyBytes = Buffer.byteLength(body);
  const length = prefix.length + bodyBytes + Math.max(suffix.length - 1, 0);
  const headerBytes = length < LENGTH_IN_2_BYTES ? 2 : length <= 0xffff ? 4 : 10;
  const frame = Buffer.allocUnsafe(headerBytes + length);
  frame[0] = FINAL_TEXT_FRAME;
  if (headerBytes === 2) {
    frame[1] = length;
  } else if (headerBytes === 4) {
    frame[1] = LENGTH_IN_2_BYTES;
    frame.writeUInt16BE(length, 2);
  } else {
    frame[1] = LENGTH_IN_8_BYTES;
    frame.writeBigUInt64BE(BigInt(length), 2);
  }
  frame.set(prefix, headerBytes);
  const bodyStart = headerBytes + prefix.length;
  if (typeof body === "string") frame.write(body, bodyStart);
  else frame.set(body, bodyStart);
  if (suffix) frame.write(suffix, bodyStart + bodyBytes - 1, "latin1");
  return frame;
}

/** Above this, frames that other sockets have too are not copied for one socket alone. */
const LARGEST_PRIVATE_COPY_BYTES = 64 * 1024;

/**
 * The frames that wait for a socket, as a list that is never changed. Sockets that were given the same frames end up
 * with the same list, so a burst to a room is joined into one buffer once, whatever the size of the room.
 */
export class Frames {
  readonly bytes: number;
  /** How many sockets have had exactly this list. */
  holders = 0;
  readonly #fannedOut: boolean;
  #next: Frames | undefined;
  #joined: Buffer | undefined;

  constructor(
    private readonly last: Buffer,
    fannedOut: boolean,
    private readonly earlier?: Frames,
  ) {
    this.bytes = last.length + (earlier?.bytes ?? 0);
    this.#fannedOut = fannedOut || (earlier !== undefined && earlier.#fannedOut);
  }

  with(frame: Buffer, fannedOut: boolean): Frames {
    if (this.#next?.last !== frame) this.#next = new Frames(frame, fannedOut, this);
    return this.#next;
  }

  /** What to write: one buffer, unless making it would multiply a large burst by its recipients. */
  chunks(): Buffer | Buffer[] {
    if (!this.earlier) return this.last;
    if (this.#joined) return this.#joined;
    const list = [this.last];
    for (let link: Frames | undefined = this.earlier; link; link = link.earlier) list.push(link.last);
    list.reverse();
    if (this.#fannedOut && this.holders === 1 && this.bytes > LARGEST_PRIVATE_COPY_BYTES) return list;
    return (this.#joined = Buffer.concat(list, this.bytes));
  }
}
