import { setImmediate, setTimeout } from "node:timers/promises";
import { nowUs } from "./clock";

export interface Schedule {
  startUs: number;
  /** Events a second. */
  rate: number;
  count: number;
  /** How many events fall due together. */
  burst: number;
}

/** A sender that is behind still lets its client library write and read this often. */
const EVENTS_PER_TURN = 500;

/** Calls `send` as each event falls due, however slowly the earlier ones are being delivered. */
export async function follow(schedule: Schedule, signal: AbortSignal, send: (dueUs: number) => void): Promise<void> {
  const { startUs, rate, count, burst } = schedule;
  const dueUs = (index: number) => startUs + Math.round(((index - (index % burst)) * 1e6) / rate);

  for (let sent = 0; sent < count && !signal.aborted;) {
    const now = nowUs();
    const turnEnd = Math.min(count, sent + EVENTS_PER_TURN);
    while (sent < turnEnd && dueUs(sent) <= now) send(dueUs(sent++));
    await (sent === turnEnd ? setImmediate() : setTimeout(Math.max(1, (dueUs(sent) - nowUs()) / 1000)));
  }
}

const EVENTS_PER_YIELD = 1000;

/**
 * Calls `send` as fast as the broker takes the events. After each thousand it yields to the event loop, and waits
 * for the thousand before, so that the broker always has work.
 */
export async function flood(count: number, send: (index: number) => void, flushed: () => Promise<unknown>) {
  let previous: Promise<unknown> | undefined;
  for (let sent = 0; sent < count;) {
    const end = Math.min(count, sent + EVENTS_PER_YIELD);
    while (sent < end) send(sent++);
    const current = flushed();
    await Promise.all([previous, setImmediate()]);
    previous = current;
  }
  await previous;
}
