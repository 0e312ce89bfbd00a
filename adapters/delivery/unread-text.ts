import { HEAP_SHARE_BYTES } from "../base/heap";

/** What Engine.IO's record of a packet takes beside its text. */
const PACKET_BYTES = 192;
/** At most how many times its length a packet takes on the heap. */
const MAX_PACKET_FACTOR = 16;

/** One client's connection. */
export interface Reader {
  readonly isOpen: boolean;
  /** Bytes that wait in this process for the client, wherever they are. */
  readonly backlogBytes: number;
  /** Whether any of them are still in Engine.IO's buffer. */
  readonly hasBuffered: boolean;
}

/** The text of an event, which all its recipients share. */
interface SharedText {
  readonly bytes: number;
  readers: number;
}

interface Unread {
  ownBytes: number;
  readonly shared: SharedText[];
}

const heapBytesOf = (text: string): number => text.length * (Buffer.byteLength(text) === text.length ? 1 : 2);

/**
 * Bounds the text that waits in Engine.IO for all clients together. It is on the heap, unlike gathered frames, so a few
 * clients that are each within their own bound could fill that. Past the bound, those with the largest share are evicted.
 */
export class UnreadText<Client extends Reader> {
  readonly #unread = new Map<Client, Unread>();
  readonly #texts = new WeakMap<object, SharedText>();
  /** Nothing tells when a client has read, so this is too high until the next `recount`. */
  #bytes = 0;

  constructor(private readonly evict: (client: Client) => void) {}

  get isEmpty(): boolean {
    return this.#unread.size === 0;
  }

  /** Counts a packet that has to wait. Those of the same `event` share their text. */
  add(client: Client, text: string, event?: object): void {
    // Before this packet, which Engine.IO has yet to put in its buffer.
    if (this.#bytes > HEAP_SHARE_BYTES) this.#makeRoom();
    let unread = this.#unread.get(client);
    if (!unread) this.#unread.set(client, (unread = { ownBytes: 0, shared: [] }));
    const ownBytes = PACKET_BYTES + (event ? 0 : heapBytesOf(text));
    unread.ownBytes += ownBytes;
    this.#bytes += ownBytes;
    if (!event) return;
    let shared = this.#texts.get(event);
    if (!shared) this.#texts.set(event, (shared = { bytes: heapBytesOf(text), readers: 0 }));
    if (shared.readers++ === 0) this.#bytes += shared.bytes;
    unread.shared.push(shared);
  }

  /** Forgets what a client has read. A reply may still wait in Node's stream once it has left Engine.IO's buffer. */
  recountOf(client: Client): void {
    const unread = this.#unread.get(client);
    if (!unread) return;
    if (!client.isOpen) return this.#forget(client, unread);
    if (!client.hasBuffered) this.#releaseShared(unread);
    const ownBytes = Math.min(unread.ownBytes, MAX_PACKET_FACTOR * client.backlogBytes);
    if (ownBytes === 0) return this.#forget(client, unread);
    this.#bytes -= unread.ownBytes - ownBytes;
    unread.ownBytes = ownBytes;
  }

  recount(): void {
    for (const client of this.#unread.keys()) this.recountOf(client);
  }

  /** Frees a quarter, so that the next packet does not cost another search. */
  #makeRoom(): void {
    this.recount();
    const shareOf = ({ ownBytes, shared }: Unread) =>
      shared.reduce((sum, { bytes, readers }) => sum + bytes / readers, ownBytes);
    const clients = Array.from(this.#unread, ([client, unread]) => ({ client, unread, share: shareOf(unread) }));
    for (const { client, unread } of clients.sort((a, b) => b.share - a.share)) {
      if (this.#bytes <= 0.75 * HEAP_SHARE_BYTES) return;
      this.#forget(client, unread);
      this.evict(client);
    }
  }

  #forget(client: Client, unread: Unread): void {
    this.#releaseShared(unread);
    this.#bytes -= unread.ownBytes;
    this.#unread.delete(client);
  }

  #releaseShared({ shared }: Unread): void {
    for (const text of shared.splice(0)) if (--text.readers === 0) this.#bytes -= text.bytes;
  }
}
