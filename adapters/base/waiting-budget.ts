import { WarrenError } from "./errors";

/** An owner may always hold this much, about what an idle connection costs, so ordinary use never pays for others. */
const ALLOWANCE_BYTES = 32 * 1024;

/**
 * Bounds the memory of work that waits on behalf of its owners. Beyond its allowance, an owner may hold no more than is
 * still free. So one owner gets half of the budget at most, and a modest one finds room beside the greedy.
 */
export class WaitingBudget<Owner extends object> {
  readonly #held = new WeakMap<Owner, number>();
  #freeBytes: number;

  constructor(
    maxBytes: number,
    private readonly onRefused: () => void,
  ) {
    this.#freeBytes = maxBytes;
  }

  /** Returns the function that gives the bytes back, to be called once. Returns nothing if they are refused. */
  hold(owner: Owner, bytes: number): (() => void) | undefined {
    const held = (this.#held.get(owner) ?? 0) + bytes;
    if (held > ALLOWANCE_BYTES && held > this.#freeBytes - bytes) return void this.onRefused();
    this.#add(owner, bytes);
    return () => this.#add(owner, -bytes);
  }

  /** Holds the bytes while a task runs. Rejects with `RATE_LIMITED`, and does not start it, if they are refused. */
  async during<Result>(owner: Owner, bytes: number, task: () => Promise<Result>): Promise<Result> {
    const release = this.hold(owner, bytes);
    if (!release) throw tooMuchWaiting();
    try {
      return await task();
    } finally {
      release();
    }
  }

  #add(owner: Owner, bytes: number): void {
    this.#held.set(owner, (this.#held.get(owner) ?? 0) + bytes);
    this.#freeBytes -= bytes;
  }
}

export const tooMuchWaiting = (): WarrenError =>
  new WarrenError("RATE_LIMITED", "Too many bytes of requests are waiting for their answers");
