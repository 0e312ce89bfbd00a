import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { Deferred, ignore } from "../base/promises";
import type { RevocationCopy } from "./copy";
import type { FeedBell } from "./feed-bell";
import { LEASE_MS, type RevocationFeed } from "./feed";
import type { Revocation, RevocationStore } from "./store";

/** A little less than the lease, since Redis's clock may run faster than ours. */
const TRUSTED_MS = 0.9 * LEASE_MS;
const RETRY_MS = 500;
/** The rest between two scans grows with their steps, so that they cost a large Redis no more than a small one. */
const REST_MS = { least: 30_000, forEachStep: 5000, forEachStepAfterFailure: 100 };
const RESTORED_AT_ONCE = 200;

/** The time in which a follower holds one lease without a break. */
interface Term {
  readonly ended: AbortSignal;
  trustedUntilMs: number;
  hasScanned: boolean;
}

/**
 * Keeps a copy in step with Redis. It joins the feed for what is new, and then scans the store for what was there
 * before. It scans again now and then, for keys that were copied in by hand, and writes back what Redis has lost.
 */
export class RevocationFollower {
  readonly #id = randomUUID();
  readonly #firstAttempt = new Deferred();
  #term: Term | undefined;
  #ending = new AbortController();
  #isClosed = false;

  constructor(
    private readonly store: RevocationStore,
    private readonly feed: RevocationFeed,
    private readonly bell: FeedBell,
    private readonly copy: RevocationCopy,
    private readonly failed: (error: unknown) => void,
  ) {
    void this.#run();
  }

  /** Resolves once the first attempt to fill the copy has ended, in whatever way. */
  get started(): Promise<void> {
    return this.#firstAttempt.promise;
  }

  /** Whether the copy has every revocation whose `revoke()` has resolved, in any process. */
  get isCurrent(): boolean {
    const term = this.#term;
    return !!term && term.hasScanned && this.copy.isWhole && performance.now() < term.trustedUntilMs;
  }

  /** Stops trusting the copy, and starts afresh. */
  endTerm(): void {
    this.#term = undefined;
    this.#ending.abort();
  }

  /** Gives the lease back, so that nobody waits for it to end. */
  async close(): Promise<void> {
    this.#isClosed = true;
    this.endTerm();
    this.#firstAttempt.resolve();
    await Promise.all([this.feed.leave(this.#id).catch(ignore), this.bell.close()]);
  }

  async #run(): Promise<void> {
    while (!this.#isClosed) {
      this.#ending = new AbortController();
      const term = (this.#term = { ended: this.#ending.signal, trustedUntilMs: 0, hasScanned: false });
      await this.#follow(term).catch((error: unknown) => this.#fail(term, error));
      this.endTerm();
      await sleep(RETRY_MS, undefined, { ref: false });
    }
  }

  async #follow(term: Term): Promise<void> {
    let position = await this.feed.join(this.#id);
    void this.#keepScanning(term);
    while (!term.ended.aborted) {
      const askedAtMs = performance.now();
      const entries = await this.feed.read(this.#id, position);
      if (!entries) return;
      for (const entry of entries) this.copy.add(entry);
      term.trustedUntilMs = askedAtMs + TRUSTED_MS;
      position = entries.at(-1)?.position ?? position;
      if (entries.length === 0) await this.bell.rung(position);
    }
  }

  async #keepScanning(term: Term): Promise<void> {
    while (!term.ended.aborted) {
      const progress = { steps: 0 };
      let restMs;
      try {
        await this.#scan(term, progress);
        restMs = Math.max(REST_MS.least, progress.steps * REST_MS.forEachStep);
      } catch (error) {
        this.#fail(term, error);
        restMs = Math.max(RETRY_MS, progress.steps * REST_MS.forEachStepAfterFailure);
      }
      this.#firstAttempt.resolve();
      await sleep(restMs, undefined, { ref: false, signal: term.ended }).catch(ignore);
    }
  }

  async #scan(term: Term, progress: { steps: number }): Promise<void> {
    this.copy.beginScan();
    for await (const page of this.store.scan()) {
      progress.steps++;
      if (term.ended.aborted || !this.copy.addScanned(page)) return;
    }
    const missing = this.copy.endScan();
    term.hasScanned = true;
    while (missing.length > 0 && !term.ended.aborted) {
      await Promise.all(missing.splice(-RESTORED_AT_ONCE).map((revocation) => this.#restore(revocation)));
    }
  }

  /** Followers that have started since Redis lost it learn of it through the feed. */
  async #restore(revocation: Revocation): Promise<void> {
    if (await this.store.write(revocation)) await this.feed.append(revocation);
  }

  #fail(term: Term, error: unknown): void {
    this.#firstAttempt.resolve();
    if (!term.ended.aborted) this.failed(error);
  }
}
