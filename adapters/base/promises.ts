export const ignore = (): undefined => undefined;

/** Waits for `work` to settle, for at most `ms`. Resolves with whether it succeeded in time, and never rejects. */
export function within(ms: number, work: Promise<unknown>, { ref = true } = {}): Promise<boolean> {
  return new Promise((resolve) => {
    const timer = setTimeout(resolve, ms, false);
    if (!ref) timer.unref();
    const settle = (succeeded: boolean) => (): void => {
      clearTimeout(timer);
      resolve(succeeded);
    };
    work.then(settle(true), settle(false));
  });
}

/** A promise that is settled from outside. Nobody has to listen: its rejection is never unhandled. */
export class Deferred<T = void> {
  readonly promise: Promise<T>;
  resolve!: (value: T) => void;
  reject!: (error: unknown) => void;

  constructor() {
    this.promise = new Promise((resolve, reject) => {
      this.resolve = resolve;
      this.reject = reject;
    });
    this.promise.catch(ignore);
  }
}

/**
 * Settles as its source does, and says when somebody listens to it. It is a subclass because `await` does not call the
 * `then` of a plain promise. Its rejection is never unhandled.
 */
export class WatchedPromise<T> extends Promise<T> {
  #listened: (() => void) | undefined;

  static override get [Symbol.species](): PromiseConstructor {
    return Promise;
  }

  /** Calls `listened` at the first listener, unless it has settled by then. */
  static of<T>(source: Promise<T>, listened: () => void): Promise<T> {
    const watched = new WatchedPromise<T>((resolve, reject) => void source.then(resolve, reject));
    // A promise that is kept must not keep all that `listened` refers to.
    const forget = (): void => (watched.#listened = undefined);
    watched.then(forget, forget);
    watched.#listened = listened;
    return watched;
  }

  override then<Value = T, Fallback = never>(
    resolved?: ((value: T) => Value | PromiseLike<Value>) | null,
    rejected?: ((error: unknown) => Fallback | PromiseLike<Fallback>) | null,
  ): Promise<Value | Fallback> {
    this.#listened?.();
    this.#listened = undefined;
    return super.then(resolved, rejected);
  }
}

/** A rejected promise that its receiver is free to ignore. */
export function refusal<T>(error: unknown): Promise<T> {
  const deferred = new Deferred<T>();
  deferred.reject(error);
  return deferred.promise;
}
