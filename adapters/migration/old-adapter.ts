import type { Namespace } from "socket.io";
import type { Adapter } from "socket.io-adapter";
import { messageOf } from "../base/errors";
import { invalid } from "../base/option-checks";
import { within } from "../base/promises";
import type { Warnings } from "../base/warnings";
import type { AdapterConstructor } from "../options/adapter";
import { isWarren, observeAdapter } from "./internals";

export interface OldAdapterParts {
  warnings: Pick<Warnings, "insist">;
  /** An event, a request or a command has come through it. */
  arrived(): void;
  closing(): void;
}

/** Its server may be out of reach, which must not keep the worker from exiting. */
const CLOSE_MS = 2000;

/** The adapter that the application is leaving, for one namespace. It is built as Socket.IO would build it. */
export class OldAdapter {
  readonly adapter: Adapter;
  /** Whether `arrived` is ever called. */
  readonly isObserved: boolean;
  /** Warren replays only where it is the namespace's own adapter. Here it would admit a session and send nothing. */
  readonly canResume: boolean;
  /** An adapter passes a caller's set of rooms on as it is, and makes a new one for what it receives. */
  readonly #ownCalls = new WeakSet<ReadonlySet<string>>();
  #closed: Promise<unknown> | undefined;

  constructor(
    Constructor: AdapterConstructor,
    namespace: Namespace,
    private readonly parts: OldAdapterParts,
  ) {
    const built = new (Constructor as new (namespace: Namespace) => Partial<Adapter>)(namespace);
    if (typeof built.broadcast !== "function" || typeof built.addAll !== "function") {
      throw invalid("migrateFrom", "what the old adapter's createAdapter() returns, but it built no Socket.IO adapter");
    }
    this.adapter = built as Adapter;
    this.canResume = !isWarren(this.adapter);
    this.isObserved = observeAdapter(this.adapter, namespace, (rooms) => {
      if (!rooms || !this.#ownCalls.has(rooms)) parts.arrived();
    });
  }

  /** The adapter, for a call of this worker's own on these rooms, which is then not counted as an arrival. */
  forOwnCall(rooms: ReadonlySet<string>): Adapter {
    this.#ownCalls.add(rooms);
    return this.adapter;
  }

  /**
   * It starts at once: a dynamic namespace of the same name may follow in this tick, and the Redis adapters
   * unsubscribe by name. Never rejects.
   */
  close(): Promise<unknown> {
    return (this.#closed ??= within(CLOSE_MS, this.#close()));
  }

  async #close(): Promise<void> {
    this.parts.closing();
    try {
      await this.adapter.close();
    } catch (error) {
      this.parts.warnings.insist("OLD_ADAPTER_FAILED", `The old adapter failed to close: ${messageOf(error)}`);
    }
  }
}
