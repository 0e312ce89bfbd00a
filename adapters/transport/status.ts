import { EventEmitter } from "node:events";
import { WarrenError } from "../base/errors";

export interface Status {
  /** `blocked`: the broker has raised an alarm and takes no messages, but still delivers and binds. */
  readonly state: "connecting" | "ready" | "blocked" | "reconnecting" | "closed";
  /** Why the last attempt failed. Attempts go on whatever the reason. */
  readonly error?: WarrenError;
}

/** Whether it takes an operator, rather than time, to mend this. */
export function isRefusal(error: WarrenError): boolean {
  // Workers of another version are usually on their way out.
  return error.code !== "BROKER_UNREACHABLE" && error.code !== "UNSUPPORTED_VERSION";
}

const WORST_FIRST = ["closed", "reconnecting", "connecting", "blocked", "ready"] as const;

export function worstOf(all: readonly Status[]): Status {
  const state = WORST_FIRST.find((candidate) => all.some((each) => each.state === candidate))!;
  const errors = state === "closed" ? [] : all.flatMap((each) => each.error ?? []);
  const error = errors.find(isRefusal) ?? errors[0];
  return error ? { state, error } : { state };
}

/** The status of something that needs several parts: that of the part which is worst off. */
export class CombinedStatus<Part extends string> extends EventEmitter<{ change: [Status] }> {
  readonly #parts: Map<Part, Status>;
  #current: Status = { state: "connecting" };

  constructor(parts: Part[]) {
    super();
    this.setMaxListeners(0);
    this.#parts = new Map(parts.map((part) => [part, this.#current]));
  }

  get current(): Status {
    return this.#current;
  }

  set(part: Part, status: Status): void {
    this.#parts.set(part, status);
    const worst = worstOf([...this.#parts.values()]);
    if (worst.state === this.#current.state && worst.error?.code === this.#current.error?.code) return;
    this.#current = worst;
    for (const listener of this.listeners("change")) {
      try {
        listener(this.#current);
      } catch (thrown) {
        // Still an uncaught exception, but not one that unwinds the loop which reconnects.
        process.nextTick(() => {
          throw thrown;
        });
      }
    }
  }

  /** Waits through outages, but not for what only an operator can mend. */
  ready(): Promise<void> {
    return new Promise((resolve, reject) => {
      const check = ({ state, error }: Status): void => {
        if (state === "ready" || state === "blocked") resolve();
        else if (state === "closed") reject(new WarrenError("CLOSED", "It was closed before it became ready"));
        else if (error && isRefusal(error)) reject(error);
        else return;
        this.off("change", check);
      };
      this.on("change", check);
      check(this.#current);
    });
  }
}
