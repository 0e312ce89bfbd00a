import { LARGEST_PAYLOAD_BYTES } from "../protocol/limits";
import { UnreadText, type Reader } from "./unread-text";

/** One client's connection, as the monitor sees it. */
interface Watched extends Reader {
  evict(): void;
}

const CHECK_INTERVAL_MS = 500;
/**
 * A healthy client's progress shows in steps: the kernel takes more only once much of its buffer is free, and a polling
 * client takes nothing until it has read its last answer. At 50 kB/s, a step can take nearly 30 s.
 */
const CHECKS_WITHOUT_GAIN = 60;
/** A client that falls further behind by this many times the limit goes at once, which bounds its memory. */
const MAX_GROWTH_FACTOR = 16;

interface Suspicion {
  /** The backlog in bytes at the first check, and at the latest. */
  first?: number;
  latest: number;
  /** The most that it has grown between two checks, which may have been one large event. */
  largestStep: number;
  checksWithoutGain: number;
}

/**
 * Evicts clients that do not keep up. One burst can put a healthy client over the limit, so a client goes only when
 * it stays over and does not gain on its backlog, or when too much text waits for all clients and it has the most.
 */
export class SlowConsumerMonitor {
  readonly #suspects = new Map<Watched, Suspicion>();
  // In the next tick, since Engine.IO is in the middle of a write.
  readonly #unread = new UnreadText<Watched>((writer) =>
    process.nextTick(() => writer.isOpen && this.evict(writer, writer.backlogBytes)),
  );
  #checkScheduled = false;

  constructor(
    readonly limitBytes: number,
    private readonly evicted: (backlogBytes: number) => void,
  ) {}

  suspect(writer: Watched): void {
    if (!this.#suspects.has(writer))
      this.#suspects.set(writer, { latest: Infinity, largestStep: 0, checksWithoutGain: 0 });
    this.#scheduleCheck();
  }

  /** Counts a packet that has to wait for its client. Those of the same `event` share their text. */
  holdText(writer: Watched, text: string, event?: object): void {
    if (!writer.hasBuffered) this.#unread.recountOf(writer);
    this.#unread.add(writer, text, event);
    this.#scheduleCheck();
  }

  evict(writer: Watched, backlogBytes: number): void {
    this.#suspects.delete(writer);
    this.evicted(backlogBytes);
    writer.evict();
  }

  #scheduleCheck(): void {
    if (this.#checkScheduled) return;
    this.#checkScheduled = true;
    // After the poll phase, so that a stall of this process is not held against its clients.
    setTimeout(() => setImmediate(() => this.#check()), CHECK_INTERVAL_MS).unref();
  }

  #check(): void {
    this.#checkScheduled = false;
    for (const [writer, suspicion] of this.#suspects) {
      const backlog = writer.isOpen ? writer.backlogBytes : 0;
      if (backlog <= this.limitBytes) {
        this.#suspects.delete(writer);
      } else if (this.#shouldEvict(suspicion, backlog)) {
        this.evict(writer, backlog);
      }
    }
    this.#unread.recount();
    if (this.#suspects.size > 0 || !this.#unread.isEmpty) this.#scheduleCheck();
  }

  #shouldEvict(suspicion: Suspicion, backlog: number): boolean {
    suspicion.checksWithoutGain = backlog < suspicion.latest ? 0 : suspicion.checksWithoutGain + 1;
    suspicion.largestStep = Math.max(
      suspicion.largestStep,
      Math.min(backlog - suspicion.latest, LARGEST_PAYLOAD_BYTES),
    );
    suspicion.latest = backlog;
    const growth = backlog - (suspicion.first ??= backlog) - suspicion.largestStep;
    return suspicion.checksWithoutGain >= CHECKS_WITHOUT_GAIN || growth > MAX_GROWTH_FACTOR * this.limitBytes;
  }
}
