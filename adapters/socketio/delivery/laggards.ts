import type { BacklogWatch, Outlet } from "./outlet";

const CHECK_INTERVAL_MS = 500;

/**
 * Evicts clients that do not keep up. One burst can put a healthy client over the limit, so a client goes only when
 * it is over at two checks in a row and has not gained on its backlog between them.
 */
export class Laggards implements BacklogWatch {
  /** Each suspect's backlog at the last check. */
  readonly #suspects = new Map<Outlet, number>();
  #checkScheduled = false;

  constructor(
    readonly limitBytes: number,
    private readonly evicted: (backlogBytes: number) => void,
  ) {}

  suspect(outlet: Outlet): void {
    if (!this.#suspects.has(outlet)) this.#suspects.set(outlet, Infinity);
    if (this.#checkScheduled) return;
    this.#checkScheduled = true;
    // After the poll phase, so that a stall of this process is not held against its clients.
    setTimeout(() => setImmediate(() => this.#check()), CHECK_INTERVAL_MS).unref();
  }

  #check(): void {
    this.#checkScheduled = false;
    for (const [outlet, before] of this.#suspects) {
      const backlog = outlet.isOpen ? outlet.backlogBytes : 0;
      if (backlog > this.limitBytes && backlog < before) {
        this.#suspects.set(outlet, backlog);
        this.suspect(outlet);
        continue;
      }
      this.#suspects.delete(outlet);
      if (backlog > this.limitBytes) {
        this.evicted(backlog);
        outlet.evict();
      }
    }
  }
}
