import type { LogFault, Status, Stranger, WorkerReport } from "../../../adapters";
import { survey } from "./survey";
import type { ClusterView } from "./view";

/** Where the watch reads the present state. */
export interface WatchSources {
  workers(): WorkerReport[];
  logFaults(): LogFault[];
  strangers(): Stranger[];
  broker(): Status;
  ingest(): Status | undefined;
  settings: Omit<ClusterView["gateway"], "broker">;
}

/** Workers report each second, so one that has not for this long is no longer counted. */
const SILENT_MS = 2500;
/** A worker has been replaced if one of the same name has reported this much later than it last did. */
const SUPERSEDED_MS = 1200;
/** A worker that vanished with sockets is named for this long, unless one of its name is back. */
const LOST_MS = 60_000;
/** After a worker has come back or gone, its clients return home, and the keys that they held elsewhere are unbound. */
const SETTLE_MS = 60_000;
/** A worker that still comes and goes after this long is in a crash loop, and no longer excuses lost affinity. */
const LONGEST_RESTART_MS = 4 * 60_000;
/** This long after a worker's first restart, its next counts as a first one again. */
const RESTARTS_APART_MS = 20 * 60_000;
const SAMPLE_MS = 250;

/** Follows the heartbeats over time, so that what is not known is never shown as current, or as zero. */
export class ClusterWatch {
  /** Each worker's last report, by its id. `at` is `-Infinity` for one that no longer counts but is still listed. */
  readonly #heard = new Map<string, { report: WorkerReport; at: number }>();
  /** The last reports from a time when some worker could be heard. */
  #lastKnown: { reports: WorkerReport[]; at: number } = { reports: [], at: 0 };
  #unsettledUntil = 0;
  /** By a worker's cell and name: when it started to come and go. */
  readonly #restartedAt = new Map<string, number>();
  /** The last time that the gateway was without its broker, and so could hear nobody. */
  #disconnectedAt = -Infinity;
  #firstHeardAt = Infinity;
  readonly #timer = setInterval(() => this.#sample(), SAMPLE_MS).unref();

  constructor(private readonly sources: WatchSources) {}

  view(): ClusterView {
    const { sources } = this;
    const { state, error } = this.#broker();
    const { current, silent } = this.#sample();
    const now = performance.now();
    const isStale = current.length === 0 && (silent.length > 0 || state !== "ready");
    const ageSeconds = isStale ? (this.#lastKnown.at ? Math.round((now - this.#lastKnown.at) / 1000) : null) : 0;
    return survey(
      isStale ? this.#lastKnown.reports : current,
      { broker: state, ...sources.settings },
      {
        ageSeconds,
        brokerError: error?.message,
        ingestError: sources.ingest()?.error?.message,
        logFaults: sources.logFaults(),
        strangers: [...sources.strangers(), ...current.flatMap(({ strangers }) => strangers ?? [])],
        silent: isStale ? [] : silent.map(({ report, at }) => ({ ...report, seconds: Math.round((now - at) / 1000) })),
        isSettling: now < this.#unsettledUntil,
      },
    );
  }

  close(): void {
    clearInterval(this.#timer);
  }

  /** A gateway that waits for workers of another version to go is not ready, but its broker is. */
  #broker(): Status {
    const status = this.sources.broker();
    return status.state === "connecting" && status.error?.code === "UNSUPPORTED_VERSION" ? { state: "ready" } : status;
  }

  #sample() {
    const now = performance.now();
    const listed = new Map(this.sources.workers().map((report) => [report.id, report]));
    for (const [id, report] of listed) {
      // Each heartbeat makes a new report.
      const last = this.#heard.get(id);
      if (last?.report === report) continue;
      this.#heard.set(id, { report, at: now });
      const isNew = !last && this.#firstHeardAt < now - SILENT_MS;
      if (isNew || (last && now - last.at > SILENT_MS)) this.#unsettle(report, now);
      this.#firstHeardAt = Math.min(this.#firstHeardAt, now);
    }
    if (this.#broker().state !== "ready") this.#disconnectedAt = now;
    const newest = new Map<string, number>();
    for (const { report, at } of this.#heard.values())
      newest.set(qualifiedName(report), Math.max(at, newest.get(qualifiedName(report)) ?? 0));
    for (const [id, { report, at }] of this.#heard) {
      const saidGoodbye = !listed.has(id) && now - at < SILENT_MS;
      const isSuperseded = newest.get(qualifiedName(report))! - at > SUPERSEDED_MS;
      const isForgotten = now - Math.max(at, this.#disconnectedAt) > LOST_MS;
      if (!saidGoodbye && !isSuperseded && !isForgotten) continue;
      // A superseded worker stays listed for a moment, and must not be taken for news.
      if (!listed.has(id)) this.#heard.delete(id);
      else this.#heard.set(id, { report, at: -Infinity });
      if (!isForgotten && at > -Infinity) this.#unsettle(report, now);
    }
    const all = [...this.#heard.values()].filter(({ at }) => at > -Infinity);
    const current = all.filter(({ at }) => now - at <= SILENT_MS);
    const reports = current.map(({ report }) => report);
    // While the workers fall silent one after another, the last whole picture is kept.
    if (current.length > 0 && current.every(({ at }) => now - at < SUPERSEDED_MS))
      this.#lastKnown = { reports, at: now };
    return { current: reports, silent: all.filter(({ at }) => now - at > SILENT_MS) };
  }

  #unsettle(worker: WorkerReport, now: number): void {
    for (const [name, at] of this.#restartedAt) if (now - at > RESTARTS_APART_MS) this.#restartedAt.delete(name);
    const startedAt = this.#restartedAt.get(qualifiedName(worker)) ?? now;
    this.#restartedAt.set(qualifiedName(worker), startedAt);
    if (now - startedAt < LONGEST_RESTART_MS) this.#unsettledUntil = now + SETTLE_MS;
  }
}

const qualifiedName = ({ cell, name }: WorkerReport): string => `${cell}/${name}`;
