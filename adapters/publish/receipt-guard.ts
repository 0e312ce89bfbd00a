import { renewIfEmpty } from "../base/collections";
import type { WarrenError } from "../base/errors";
import { within } from "../base/promises";
import type { ClusterView } from "../cluster/cluster-view";
import { closed } from "./transmitter";

export interface ReceiptGuardParts {
  view: Pick<ClusterView, "whenRead" | "whenSynced">;
  /** Resolves once the catch-ups that are due have been confirmed or given up. */
  catchUpsSettled(): Promise<unknown>;
  timeout(): WarrenError;
}

/** A worker that froze as it started must not fail everybody's receipts. It still gets its catch-up when it thaws. */
const LONGEST_SNAPSHOT_WAIT_MS = 2000;
/** Receipts that nobody awaits share a marker for this long, or for a tenth of the time left. Their events do not wait. */
const UNAWAITED_SHARE_MS = 25;

type Settled = (error?: WarrenError) => void;

/**
 * Makes it safe to exit on a receipt. A worker's `join()` may have resolved before the emit, with its announcement still
 * in this process's queue. So the receipt waits until that queue has been read, and what it called for has been sent.
 */
export class ReceiptGuard {
  /** The function that ends each wait. */
  #waits = new Set<Settled>();
  /** Those for which no marker has been asked yet. */
  #unmarked: Settled[] = [];
  #markTimer: NodeJS.Timeout | undefined;

  constructor(private readonly parts: ReceiptGuardParts) {}

  /** Calls `settled` once, by the deadline. The marker waits a moment for company, unless `hurry` follows. */
  wait(deadline: number, settled: Settled): void {
    const end = (error?: WarrenError): void => {
      clearTimeout(timer);
      if (!this.#waits.delete(end)) return;
      this.#waits = renewIfEmpty(this.#waits);
      settled(error);
    };
    const leftMs = Math.max(deadline - performance.now(), 0);
    const timer = setTimeout(() => end(this.parts.timeout()), leftMs);
    this.#waits.add(end);
    this.#unmarked.push(end);
    this.#markTimer ??= setTimeout(() => this.hurry(), Math.min(UNAWAITED_SHARE_MS, leftMs / 10));
  }

  /** Somebody is waiting, so the marker goes now. */
  hurry(): void {
    if (this.#unmarked.length === 0) return;
    clearTimeout(this.#markTimer);
    this.#markTimer = undefined;
    const ends = this.#unmarked.splice(0);
    void this.#whenCaughtUp().then(() => ends.forEach((end) => end()));
  }

  close(): void {
    clearTimeout(this.#markTimer);
    for (const end of this.#waits) end(closed());
  }

  async #whenCaughtUp(): Promise<void> {
    await this.parts.view.whenRead();
    const synced = this.parts.view.whenSynced();
    if (synced) await within(LONGEST_SNAPSHOT_WAIT_MS, synced, { ref: false });
    await this.parts.catchUpsSettled();
  }
}
