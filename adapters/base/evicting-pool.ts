/**
 * Bounds memory that cannot be refused, because it is there already, and that ending its holder frees. Past the bound,
 * the largest holders are evicted until a quarter is free, so that the next bytes do not cost another search.
 */
export class EvictingPool<Holder> {
  readonly #held = new Map<Holder, number>();
  #bytes = 0;

  /** `mostHeldBy` is for memory that is freed without notice: it says how much a holder can still have. */
  constructor(
    private readonly maxBytes: number,
    private readonly evict: (holder: Holder, bytes: number) => void,
    private readonly mostHeldBy: (holder: Holder) => number = () => Infinity,
  ) {}

  get isEmpty(): boolean {
    return this.#held.size === 0;
  }

  add(holder: Holder, bytes: number): void {
    this.#held.set(holder, (this.#held.get(holder) ?? 0) + bytes);
    this.#bytes += bytes;
    if (this.#bytes > this.maxBytes) this.#makeRoom();
  }

  release(holder: Holder): void {
    this.#bytes -= this.#held.get(holder) ?? 0;
    this.#held.delete(holder);
  }

  /** Forgets what the holders no longer have. */
  recount(): void {
    for (const [holder, counted] of this.#held) {
      const bytes = Math.min(counted, this.mostHeldBy(holder));
      this.#bytes -= counted - bytes;
      if (bytes > 0) this.#held.set(holder, bytes);
      else this.#held.delete(holder);
    }
  }

  #makeRoom(): void {
    this.recount();
    for (const [holder, bytes] of [...this.#held].sort(([, a], [, b]) => b - a)) {
      if (this.#bytes <= 0.75 * this.maxBytes) return;
      this.release(holder);
      this.evict(holder, bytes);
    }
  }
}
