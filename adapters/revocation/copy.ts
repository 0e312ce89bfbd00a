import type { Revocation } from "./store";

/** Room for about 100,000 users. */
const MAX_BYTES = 24 * 1024 * 1024;
/** What a full copy is cut down to. Dropping one entry at a time would make a `Map` search for its first. */
const TRIMMED_BYTES = 0.9 * MAX_BYTES;
const ENTRY_BYTES = 200;

const bytesOf = (name: string): number => ENTRY_BYTES + 2 * name.length;

interface Entry {
  atMs: number;
  expiresAtMs: number;
  /** The last scan that found it in Redis. */
  scan: number;
}

/** The revocations that this process knows. One leaves only when it expires, or to keep the copy within its bound. */
export class RevocationCopy {
  /** Whether it has once held all that Redis had, and has dropped nothing since. */
  isWhole = false;
  /** Those that were learned first come first. */
  readonly #entries = new Map<string, Entry>();
  #bytes = 0;
  #scan = 0;
  #hasDroppedDuringScan = false;

  constructor(private readonly dropped: (count: number) => void) {}

  /** When the user was last revoked, if at all. */
  read(name: string): number | undefined {
    const entry = this.#entries.get(name);
    return entry && entry.expiresAtMs > performance.now() ? entry.atMs : undefined;
  }

  /** Adds a new revocation. It displaces older ones if need be, since its tokens are the likeliest to be in use. */
  add(revocation: Revocation): void {
    this.#merge(revocation);
    if (this.#bytes <= MAX_BYTES) return;
    const before = this.#entries.size;
    for (const name of this.#entries.keys()) {
      if (this.#bytes <= TRIMMED_BYTES) break;
      this.#delete(name);
    }
    this.#noteDropped(before - this.#entries.size);
  }

  beginScan(): void {
    this.#scan++;
    this.#hasDroppedDuringScan = false;
    const now = performance.now();
    for (const [name, { expiresAtMs }] of this.#entries) if (expiresAtMs <= now) this.#delete(name);
  }

  /** Adds what a scan has found, as far as there is room. Returns whether there was. */
  addScanned(page: Revocation[]): boolean {
    for (const [index, revocation] of page.entries()) {
      if (!this.#entries.has(revocation.name) && this.#bytes + bytesOf(revocation.name) > MAX_BYTES) {
        this.#noteDropped(page.length - index);
        return false;
      }
      const entry = this.#merge(revocation);
      if (entry.atMs === revocation.atMs) entry.scan = this.#scan;
    }
    return true;
  }

  /** For a scan that has come to its end. Returns the revocations that it did not find. */
  endScan(): Revocation[] {
    this.isWhole = !this.#hasDroppedDuringScan;
    const now = performance.now();
    const missing: Revocation[] = [];
    for (const [name, { atMs, expiresAtMs, scan }] of this.#entries) {
      if (scan !== this.#scan && expiresAtMs > now) missing.push({ name, atMs, ttlMs: Math.ceil(expiresAtMs - now) });
    }
    return missing;
  }

  #merge({ name, atMs, ttlMs }: Revocation): Entry {
    let entry = this.#entries.get(name);
    if (!entry) {
      this.#entries.set(name, (entry = { atMs, expiresAtMs: 0, scan: 0 }));
      this.#bytes += bytesOf(name);
    }
    entry.atMs = Math.max(entry.atMs, atMs);
    entry.expiresAtMs = Math.max(entry.expiresAtMs, performance.now() + ttlMs);
    return entry;
  }

  #delete(name: string): void {
    this.#entries.delete(name);
    this.#bytes -= bytesOf(name);
  }

  #noteDropped(count: number): void {
    [this.isWhole, this.#hasDroppedDuringScan] = [false, true];
    this.dropped(count);
  }
}
