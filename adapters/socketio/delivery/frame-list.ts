import type { Frame } from "./frame";
import type { Pipe } from "./pipe";

/** Above this, frames that other sockets have too are not copied for one socket alone. */
const LARGEST_PRIVATE_COPY_BYTES = 64 * 1024;
/** What goes to one socket is put together here. A buffer for each would make V8 run full collections. */
const scratch = Buffer.allocUnsafeSlow(LARGEST_PRIVATE_COPY_BYTES);

/**
 * The frames that wait for a socket, as a list that is never changed. Sockets that were given the same frames end up
 * with the same list, so a burst to a room is joined into one buffer once, whatever the size of the room.
 */
export class FrameList {
  readonly bytes: number;
  /** How many sockets have had exactly this list. */
  holders = 0;
  readonly #fannedOut: boolean;
  #next: FrameList | undefined;
  #joined: Buffer | undefined;

  constructor(
    private readonly last: Frame,
    fannedOut: boolean,
    private readonly earlier?: FrameList,
  ) {
    this.bytes = last.bytes + (earlier?.bytes ?? 0);
    this.#fannedOut = fannedOut || (earlier !== undefined && earlier.#fannedOut);
  }

  with(frame: Frame, fannedOut: boolean): FrameList {
    if (this.#next?.last !== frame) this.#next = new FrameList(frame, fannedOut, this);
    return this.#next;
  }

  /** As one buffer, unless making it would multiply a large burst by its recipients. */
  writeTo(pipe: Pipe): void {
    const isPrivate = this.holders === 1;
    if (isPrivate && this.bytes <= scratch.length) pipe.writeBorrowed(this.#copyTo(scratch), this.bytes);
    else if (!this.earlier) pipe.write(this.last.buffer);
    else if (isPrivate && this.#fannedOut) pipe.writeEach(this.#buffers());
    else pipe.write((this.#joined ??= this.#copyTo(Buffer.allocUnsafe(this.bytes))));
  }

  #copyTo(target: Buffer): Buffer {
    this.last.copyTo(target, this.bytes - this.last.bytes);
    for (let link = this.earlier; link; link = link.earlier) link.last.copyTo(target, link.bytes - link.last.bytes);
    return target;
  }

  #buffers(): Buffer[] {
    const buffers = [this.last.buffer];
    for (let link = this.earlier; link; link = link.earlier) buffers.push(link.last.buffer);
    return buffers.reverse();
  }
}
