import type { Question } from "../wire/command";

export interface Inquiry {
  /** Called once for each worker asked: without a value when it lacks the namespace or has left. */
  answered(value: [unknown] | undefined): void;
  /** Items that a worker sends besides its answer. */
  acked?(value: unknown): void;
  /** Whether acknowledgements are still due after the last answer. */
  expectsAcks?(): boolean;
  complete?(): void;
  timedOut?(error: Error): void;
}

interface Open {
  readonly inquiry: Inquiry;
  readonly asked: Set<string>;
  readonly unanswered: Set<string>;
  readonly timer: NodeJS.Timeout;
}

/** Questions that this worker has put to its peers. A peer that leaves is no longer waited for. */
export class Questions {
  readonly #open = new Map<number, Open>();
  #lastId = 0;

  constructor(private readonly cell: string) {}

  ask(peers: string[], timeoutMs: number, inquiry: Inquiry): Question {
    const id = ++this.#lastId;
    const timer = setTimeout(() => this.#giveUp(id), timeoutMs);
    this.#open.set(id, { inquiry, timer, asked: new Set(peers), unanswered: new Set(peers) });
    return { id, cell: this.cell };
  }

  answer(peer: string, id: number, value: [unknown] | undefined): void {
    const open = this.#open.get(id);
    if (!open?.unanswered.delete(peer)) return;
    open.inquiry.answered(value);
    this.#finishIfDone(id, open);
  }

  ack(peer: string, id: number, value: unknown): void {
    const open = this.#open.get(id);
    if (!open?.asked.has(peer)) return;
    open.inquiry.acked?.(value);
    this.#finishIfDone(id, open);
  }

  peerLeft(peer: string): void {
    for (const id of this.#open.keys()) this.answer(peer, id, undefined);
  }

  close(): void {
    for (const id of this.#open.keys()) this.#giveUp(id);
  }

  #finishIfDone(id: number, { inquiry, unanswered, timer }: Open): void {
    if (unanswered.size > 0 || inquiry.expectsAcks?.()) return;
    clearTimeout(timer);
    this.#open.delete(id);
    inquiry.complete?.();
  }

  #giveUp(id: number): void {
    const { inquiry, asked, unanswered, timer } = this.#open.get(id)!;
    clearTimeout(timer);
    this.#open.delete(id);
    // The words of Socket.IO's own cluster adapters, on which applications match.
    const received = asked.size - unanswered.size;
    inquiry.timedOut?.(new Error(`timeout reached: only ${received} responses received out of ${asked.size}`));
  }
}
