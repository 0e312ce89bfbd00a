import { EVERYONE, KEY_COUNT, type Key } from "../routing/keys";
import type { BatchHeader } from "../wire/batch";
import { Deferred } from "../base/promises";

/** What the sender of an event learns once the broker has it. */
export interface Receipt {
  /** Whether the event is in the replay log. */
  readonly logged: boolean;
}

/** Keys on the exchange; one worker's own routing key; or no route at all, only a session's private log. */
export type Route = readonly Key[] | { readonly routingKey: string } | { readonly privateLog: string };

/** Large enough to make the broker's cost for a message negligible, small enough to be handled in one slice. */
const FULL_BATCH_BYTES = 120 * 1024;

/** A batch on its way out. */
export class Draft {
  readonly records: Buffer[] = [];
  /** The route of each record. */
  readonly routes: Route[] = [];
  readonly keys = new Set<Key>();
  readonly emittedAt = Date.now();
  readonly deadline: number;
  readonly receipt = new Deferred<Receipt>();
  bytes = 0;
  serial = 0;
  sequence: BatchHeader["sequence"];

  constructor(
    readonly destination: string,
    timeoutMs: number,
  ) {
    this.deadline = performance.now() + timeoutMs;
  }

  get isFull(): boolean {
    return this.bytes >= FULL_BATCH_BYTES;
  }
}

export interface BatcherOptions {
  /** Whether order holds across keys. Then only consecutive records share a batch. */
  totalOrder: boolean;
  timeoutMs: number;
  destinationOf(key: Key): string;
  /** Takes batches in the order in which they must be sent. */
  sealed(draft: Draft): void;
}

/** Groups records into batches by destination without ever reordering the records of one key. */
export class Batcher {
  readonly #open = new Map<string, Draft>();
  /** Pins a key to its open batch, so that news about workers cannot put its next record into an earlier one. */
  readonly #openByKey = new Array<Draft | undefined>(KEY_COUNT).fill(undefined);
  /** Whether the one open batch is such that nothing may be sent around it. */
  #barrierIsOpen = false;

  constructor(private readonly options: BatcherOptions) {}

  add(record: Buffer, route: Route): Draft {
    const draft = this.#draftFor(route);
    draft.records.push(record);
    draft.routes.push(route);
    draft.bytes += record.length;
    if (draft.isFull) this.#seal(draft);
    return draft;
  }

  sealAll(): void {
    for (const draft of this.#open.values()) this.#seal(draft);
  }

  #draftFor(route: Route): Draft {
    if ("routingKey" in route) return this.#openDraft(route.routingKey, true);
    if ("privateLog" in route) return this.#openDraft("private", true);
    const key = route[0]!;
    if (route.length > 1 || key === EVERYONE) {
      const draft = this.#openDraft(`keys ${route.join()}`, true);
      if (draft.keys.size === 0) for (const each of route) draft.keys.add(each);
      return draft;
    }
    let draft = this.#openByKey[key];
    if (!draft) {
      draft = this.#openByKey[key] = this.#openDraft(this.options.destinationOf(key), this.options.totalOrder);
      draft.keys.add(key);
    }
    return draft;
  }

  #openDraft(destination: string, isBarrier: boolean): Draft {
    let draft = this.#open.get(destination);
    if (!draft) {
      if (isBarrier || this.#barrierIsOpen) this.sealAll();
      this.#barrierIsOpen = isBarrier;
      draft = new Draft(destination, this.options.timeoutMs);
      this.#open.set(destination, draft);
    }
    return draft;
  }

  #seal(draft: Draft): void {
    this.#open.delete(draft.destination);
    for (const key of draft.keys) this.#openByKey[key] = undefined;
    this.options.sealed(draft);
  }
}
