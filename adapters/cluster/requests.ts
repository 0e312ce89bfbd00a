import { WarrenError } from "../base/errors";
import { Deferred } from "../base/promises";
import type { Command, RequestRef } from "../protocol/command";
import type { Payload } from "../protocol/payload";
import { wholeNamespace, type Target } from "../protocol/record";
import type { ClusterView } from "./cluster-view";

export interface RequestParts {
  id: string;
  cell: string;
  view: Pick<ClusterView, "membership" | "canAddress" | "whenComplete" | "whenCurrent">;
  producer: {
    request(target: Target, command: Command, sent: (workers: readonly string[] | undefined) => void): Promise<unknown>;
  };
  /** Runs a task once the catch-ups that are due have been sent. */
  afterCatchUps(task: () => void): void;
}

interface Handlers {
  /** Called once for each worker that answers: without a value when it lacks the namespace. */
  answered?(value: [unknown] | undefined): void;
  /** Items that a worker sends besides its answer. */
  acked?(value: unknown): void;
  /** Every worker that had to has answered, or left. */
  complete(): void;
  /** Whether acknowledgements are still due after that. */
  expectsAcks?(): boolean;
  failed?(error: Error): void;
}

interface PendingRequest {
  readonly handlers: Handlers;
  readonly timer: NodeJS.Timeout;
  readonly asked: Set<string>;
  readonly answered: Set<string>;
  /** `open`: more workers may turn out to be concerned. `closed`: `asked` has them all. */
  state: "open" | "closed" | "complete" | "abandoned";
  /** Set for one that went to every worker. */
  sentToAllAt?: number;
}

const DEFAULT_TIMEOUT_MS = 5000;
/** Within the time that the gateway gives a whole call, so that its caller learns the precise cause. */
const BARRIER_TIMEOUT_MS = 4000;

/**
 * The calls of Socket.IO that wait for other workers; `commands.ts` has the answering side.
 *
 * A request leaves at once, for the workers known to hold its rooms. An announcement that was still on its way adds a
 * worker, by a catch-up. So the request ends only when the table is known to be current and all of those have answered,
 * and its result is whole or an error. A worker that leaves is no longer waited for.
 */
export class Requests {
  readonly #pending = new Map<number, PendingRequest>();
  #lastId = 0;
  #idle: Deferred | undefined;
  #awaitsCensus = false;
  #isClosed = false;

  constructor(private readonly parts: RequestParts) {
    parts.view.membership.on("left", () => this.#pending.forEach((request, id) => this.#finishIfDone(id, request)));
  }

  fetchSockets(target: Target, timeoutMs: number | undefined): Promise<unknown[]> {
    return new Promise((resolve, reject) => {
      const sockets: unknown[] = [];
      this.#send(target, timeoutMs || DEFAULT_TIMEOUT_MS, (request) => ({ type: "fetch", request }), {
        acked: (some) => sockets.push(...(some as unknown[])),
        complete: () => resolve(sockets),
        failed: reject,
      });
    });
  }

  /** The rooms of a namespace on all other workers. */
  allRooms(namespace: string): Promise<Set<string>> {
    return new Promise((resolve, reject) => {
      const all = new Set<string>();
      this.#send(wholeNamespace(namespace), DEFAULT_TIMEOUT_MS, (request) => ({ type: "listRooms", request }), {
        acked: (rooms) => (rooms as string[]).forEach((room) => all.add(room)),
        complete: () => resolve(all),
        failed: reject,
      });
    });
  }

  /** Resolves once the workers that hold the target's rooms have carried out all that this process sent them before. */
  barrier(target: Target): Promise<void> {
    return new Promise((resolve, reject) => {
      const late = `A worker did not answer within ${BARRIER_TIMEOUT_MS} ms. It will still carry out the change`;
      this.#send(target, BARRIER_TIMEOUT_MS, (request) => ({ type: "barrier", request }), {
        complete: resolve,
        failed: (cause) =>
          reject(cause instanceof WarrenError ? cause : new WarrenError("WORKER_TIMEOUT", late, { cause })),
      });
    });
  }

  serverSideEmit(target: Target, data: unknown[], callback: (error: Error | null, answers: unknown[]) => void): void {
    const answers: unknown[] = [];
    this.#send(target, DEFAULT_TIMEOUT_MS, (request) => ({ type: "serverEmit", data, request }), {
      answered: (answer) => answer && answers.push(answer[0]),
      complete: () => queueMicrotask(() => callback(null, answers)),
      failed: (error) => queueMicrotask(() => callback(error, answers)),
    });
  }

  /** `counted` is called once, with the clients on all other workers. Socket.IO keeps the timeout of this one itself. */
  emitWithAck(
    target: Target,
    payload: Payload,
    timeoutMs: number,
    counted: (clients: number) => void,
    acked: (value: unknown) => void,
  ): void {
    let clients = 0;
    let acks = 0;
    this.#send(target, timeoutMs, (request) => ({ type: "emitWithAck", payload, timeoutMs, request }), {
      answered: (answer) => (clients += Number(answer?.[0] ?? 0)),
      acked: (value) => {
        acks++;
        acked(value);
      },
      complete: () => counted(clients),
      expectsAcks: () => acks < clients,
    });
  }

  handleAnswer(peer: string, id: number, value: [unknown] | undefined): void {
    const request = this.#heardBy(peer, id);
    if (!request || request.answered.has(peer)) return;
    request.answered.add(peer);
    request.handlers.answered?.(value);
    this.#finishIfDone(id, request);
  }

  handleAck(peer: string, id: number, value: unknown): void {
    const request = this.#heardBy(peer, id);
    request?.handlers.acked?.(value);
    if (request) this.#finishIfDone(id, request);
  }

  /** Requests whose workers are not yet all known can no longer be completed. They time out. */
  abandonOpen(): void {
    for (const request of this.#pending.values()) if (request.state === "open") request.state = "abandoned";
  }

  /** Nothing when no request is pending. */
  whenIdle(): Promise<void> | undefined {
    return this.#pending.size > 0 ? (this.#idle ??= new Deferred()).promise : undefined;
  }

  close(): void {
    this.#isClosed = true;
    for (const id of this.#pending.keys()) this.#fail(id, closed());
  }

  #send(target: Target, timeoutMs: number, command: (ref: RequestRef) => Command, handlers: Handlers): void {
    if (this.#isClosed) return handlers.failed?.(closed());
    const { cell, view, producer } = this.parts;
    const id = ++this.#lastId;
    const timer = setTimeout(() => this.#fail(id), timeoutMs);
    this.#pending.set(id, { handlers, timer, asked: new Set(), answered: new Set(), state: "open" });
    // The marker travels beside the request, not behind it.
    const current = view.canAddress ? view.whenCurrent() : undefined;
    // It holds only the id, since the catch-up buffer keeps it for long.
    const sent = this.#onSent(id, current);
    producer.request(target, command({ id, cell }), sent).catch((error: Error) => this.#fail(id, error));
  }

  #onSent(id: number, current: Promise<void> | undefined): (workers: readonly string[] | undefined) => void {
    return (workers) => {
      const request = this.#pending.get(id);
      if (request?.state !== "open") return;
      if (!workers) {
        request.sentToAllAt = performance.now();
        return void this.#closeAfterCensus();
      }
      for (const worker of workers) request.asked.add(worker);
      void (current ?? this.parts.view.whenCurrent()).then(() => this.parts.afterCatchUps(() => this.#close(id)));
    };
  }

  /** One wait serves all requests, however many time out during an outage. */
  async #closeAfterCensus(): Promise<void> {
    if (this.#awaitsCensus) return;
    const { id: own, cell, view } = this.parts;
    this.#awaitsCensus = true;
    await view.whenComplete();
    this.#awaitsCensus = false;
    for (const [id, { sentToAllAt, state, asked }] of this.#pending) {
      if (sentToAllAt === undefined || state !== "open") continue;
      for (const peer of view.membership.membersAt(sentToAllAt))
        if (peer.id !== own && peer.cell === cell) asked.add(peer.id);
      this.#close(id);
    }
  }

  #close(id: number): void {
    const request = this.#pending.get(id);
    if (request?.state !== "open") return;
    request.state = "closed";
    this.#finishIfDone(id, request);
  }

  /** While a request is open, whoever replies has been asked. */
  #heardBy(peer: string, id: number): PendingRequest | undefined {
    const request = this.#pending.get(id);
    if (request?.state === "open") request.asked.add(peer);
    return request?.asked.has(peer) ? request : undefined;
  }

  #finishIfDone(id: number, request: PendingRequest): void {
    const { handlers, asked, answered } = request;
    if (request.state === "open" || request.state === "abandoned" || !this.#pending.has(id)) return;
    if (request.state === "closed") {
      for (const peer of asked) if (!answered.has(peer) && this.parts.view.membership.has(peer)) return;
      request.state = "complete";
      handlers.complete();
    }
    if (!handlers.expectsAcks?.()) this.#remove(id);
  }

  /** Without an error, it has timed out. */
  #fail(id: number, error?: Error): void {
    const request = this.#remove(id);
    if (!request || request.state === "complete") return;
    const received = request.answered.size;
    const expected = Math.max(request.asked.size, received + 1);
    // The words of Socket.IO's own cluster adapters, on which applications match.
    request.handlers.failed?.(
      error ?? new Error(`timeout reached: only ${received} responses received out of ${expected}`),
    );
  }

  #remove(id: number): PendingRequest | undefined {
    const request = this.#pending.get(id);
    clearTimeout(request?.timer);
    this.#pending.delete(id);
    if (this.#pending.size === 0) {
      this.#idle?.resolve();
      this.#idle = undefined;
    }
    return request;
  }
}

function closed(): WarrenError {
  return new WarrenError("CLOSED", "It is closed, so the workers cannot be asked");
}
