/**
 * Bounds memory that cannot be refused, because it is there already, and that ending its holder frees. Past the bound,
 * the largest holders are evicted until a quarter is free, so that the next bytes do not cost another search.
 */
export class EvictingPool<Holder> {
  readonly #held = new Map<Holder, number>();
  #bytes = 0;

  constructor(
    private readonly maxBytes: number,
    private readonly evict: (holder: Holder) => void,
  ) {}

  add(holder: Holder, bytes: number): void {
    this.#held.set(holder, (this.#held.get(holder) ?? 0) + bytes);
    this.#bytes += bytes;
    if (this.#bytes > this.maxBytes) this.#makeRoom();
  }

  release(holder: Holder): void {
    this.#bytes -= this.#held.get(holder) ?? 0;
    this.#held.delete(holder);
  }

  #makeRoom(): void {
    for (const [holder] of [...this.#held].sort(([, a], [, b]) => b - a)) {
      if (this.#bytes <= 0.75 * this.maxBytes) return;
      this.release(holder);
      this.evict(holder);
    }
  }
}
