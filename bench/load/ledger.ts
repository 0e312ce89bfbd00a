import { createHistogram } from "node:perf_hooks";
import { awaitProgress } from "./progress";
import type { Stamp } from "./stamp";

/** A rate counts as held while 99% of its deliveries take no longer than this. */
export const LATENCY_LIMIT_MS = 100;

export interface Tally {
  /** First copies that reached a socket of their audience. */
  delivered: number;
  lost: number;
  repeated: number;
  misrouted: number;
  outOfOrder: number;
  p50Ms: number;
  p99Ms: number;
  lastArrivalUs: number;
}

/** What one socket has received so far. */
export class Account {
  /** By source, the sequence number after the highest one seen. */
  readonly next: number[] = [];
  /** The `source.sequence` pairs that were passed over, to tell a late event from a repeated one. */
  skipped?: Set<string>;

  constructor(readonly audience: number) {}
}

/** Checks and times every delivery to the sockets of one process. */
export class Ledger {
  /** Deliveries over the latency limit. */
  late = 0;
  /** Events that were due before this are checked but not timed. */
  timedFromUs = 0;
  #delivered = 0;
  #repeated = 0;
  #misrouted = 0;
  #outOfOrder = 0;
  #lastArrivalUs = 0;
  /** Node's histogram is HdrHistogram. */
  readonly #latencyUs = createHistogram();

  record(account: Account, { audience, source, sequence, dueUs }: Stamp, arrivalUs: number): void {
    if (audience !== account.audience) {
      this.#misrouted++;
      return;
    }
    const next = account.next[source] ?? 0;
    if (sequence >= next) {
      for (let skipped = next; skipped < sequence; skipped++)
        (account.skipped ??= new Set()).add(`${source}.${skipped}`);
      account.next[source] = sequence + 1;
    } else if (account.skipped?.delete(`${source}.${sequence}`)) {
      this.#outOfOrder++;
    } else {
      this.#repeated++;
      return;
    }
    this.#delivered++;
    this.#lastArrivalUs = arrivalUs;
    if (dueUs < this.timedFromUs) return;
    const latencyUs = Math.max(1, arrivalUs - dueUs);
    this.#latencyUs.record(latencyUs);
    if (latencyUs > LATENCY_LIMIT_MS * 1000) this.late++;
  }

  /**
   * Waits for the deliveries, until none has come for `patienceMs`, and sums up those since the last call. Accounts go
   * on, so a repeat that comes late is still caught.
   */
  async tally(expected: number, patienceMs: number): Promise<Tally> {
    await awaitProgress(() => this.#delivered, expected, patienceMs);
    const counts = {
      delivered: this.#delivered,
      lost: Math.max(0, expected - this.#delivered),
      repeated: this.#repeated,
      misrouted: this.#misrouted,
      outOfOrder: this.#outOfOrder,
    };
    const [p50Ms, p99Ms] = [this.#latencyUs.percentile(50) / 1000, this.#latencyUs.percentile(99) / 1000];
    this.#delivered = this.late = this.#repeated = this.#misrouted = this.#outOfOrder = 0;
    this.#latencyUs.reset();
    return { ...counts, p50Ms, p99Ms, lastArrivalUs: this.#lastArrivalUs };
  }
}
