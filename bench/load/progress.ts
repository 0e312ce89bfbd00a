import { setTimeout } from "node:timers/promises";

const POLL_MS = 10;

/** Waits until `progress()` reaches `goal`, or has stood still for `patienceMs`. */
export async function awaitProgress(progress: () => number, goal: number, patienceMs: number): Promise<void> {
  for (let stillMs = 0; progress() < goal && stillMs < patienceMs;) {
    const before = progress();
    await setTimeout(POLL_MS);
    stillMs = progress() === before ? stillMs + POLL_MS : 0;
  }
}
