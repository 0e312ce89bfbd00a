import { EventEmitter } from "node:events";
import { EVERYONE, KEY_COUNT, keyNamed, nameOfKey, type Key } from "../routing/keys";
import type { Heartbeat, WorkerReport } from "../wire/heartbeat";

export const HEARTBEAT_INTERVAL_MS = 1000;
/** Whoever sends heartbeats hears them too. After this many without any message, its queue has lost its bindings. */
export const UNHEARD_BEATS_TO_DEAF = 3;
/** Counted in calls of `age`, not by the clock, so that a process that was paused does not bury everyone else. */
const MISSED_BEATS_TO_DIE = 5;
const MAX_WORKERS = 10_000;

/** The workers that have been heard from, and what that says about where each key's events go. */
export class Roster extends EventEmitter<{ joined: [WorkerReport]; left: [id: string] }> {
  readonly #workers = new Map<string, { report: WorkerReport; missedBeats: number }>();
  #destinations: string[] | undefined;

  get workers(): WorkerReport[] {
    return Array.from(this.#workers.values(), ({ report }) => report);
  }

  hear(heartbeat: Heartbeat): void {
    if (heartbeat.type === "goodbye") this.#remove(heartbeat.id);
    if (heartbeat.type !== "report") return;
    const report = heartbeat.worker;
    const known = this.#workers.get(report.id)?.report;
    if (!known && this.#workers.size >= MAX_WORKERS) return;
    this.#workers.set(report.id, { report, missedBeats: 0 });
    if (known?.keys.join() !== report.keys.join()) this.#destinations = undefined;
    if (!known) this.emit("joined", report);
  }

  /** To be called once in each heartbeat interval in which heartbeats could have been heard. */
  age(): void {
    for (const [id, worker] of this.#workers) {
      if (++worker.missedBeats > MISSED_BEATS_TO_DIE) this.#remove(id);
    }
  }

  /**
   * A name that two keys share when the same workers have bound them, so that they can share a message.
   * The broker still does the routing: when this is out of date it costs bytes, never an event.
   */
  destinationOf(key: Key): string {
    return (this.#destinations ??= this.#findDestinations())[key]!;
  }

  #findDestinations(): string[] {
    const holders = new Array<string>(KEY_COUNT).fill("");
    this.workers.forEach(({ keys }, index) => {
      for (const name of keys) {
        const key = keyNamed(name);
        if (key !== undefined && key !== EVERYONE) holders[key] += `${index},`;
      }
    });
    // With no worker heard from, nothing is known. Otherwise the keys that nobody holds can share a message too.
    return holders.map((list, key) => list || (this.#workers.size > 0 ? "nobody" : nameOfKey(key)));
  }

  #remove(id: string): void {
    if (!this.#workers.delete(id)) return;
    this.#destinations = undefined;
    this.emit("left", id);
  }
}
