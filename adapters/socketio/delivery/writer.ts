import type { Socket } from "socket.io";
import { Flag } from "../../wire/record";
import type { Counters } from "../metrics";
import { notifyOutgoing, Outlet, Queued, type BacklogWatch } from "./outlet";
import type { Parcel } from "./parcel";

/** How long any one job may keep the event loop. */
export const SLICE_MS = 4;
const WRITES_BETWEEN_CLOCK_READS = 16;
/** An event for more sockets than this is written after those for fewer. */
const LARGEST_PROMPT_FAN_OUT = 64;
/** With this much gathered, intake waits for the writes. */
const SATURATED_BYTES = 8 * 1024 * 1024;

/** Gives each socket one write for all that it was sent in a tick, in slices, with small deliveries first. */
export class Writer {
  readonly #prompt: Outlet[] = [];
  readonly #bulk: Outlet[] = [];
  /** In a large room, the way from a socket to its outlet is three cache misses for each event. */
  readonly #outlets = new WeakMap<readonly Socket[], Outlet[]>();
  #gatheredBytes = 0;
  #delivered = 0;
  #timer: NodeJS.Timeout | undefined;
  #immediate: NodeJS.Immediate | undefined;

  constructor(
    private readonly flushIntervalMs: number,
    private readonly watch: BacklogWatch,
    private readonly counters: Counters,
  ) {}

  get saturated(): boolean {
    return this.#gatheredBytes > SATURATED_BYTES;
  }

  /** From now on the socket's backlog is watched, whoever writes to it. */
  outletOf(socket: Socket): Outlet {
    return Outlet.of(socket, this.watch);
  }

  send(sockets: readonly Socket[], parcel: Parcel): void {
    // Only a loop of emits on this worker gets this far, and it cannot be made to wait.
    if (this.#gatheredBytes > 2 * SATURATED_BYTES) this.flushAll();
    const fannedOut = sockets.length > LARGEST_PROMPT_FAN_OUT;
    const place = fannedOut ? Queued.Bulk : Queued.Prompt;
    const volatile = (parcel.flags & Flag.Volatile) !== 0;
    const outlets = fannedOut ? this.#outletsOf(sockets) : undefined;
    for (let index = 0; index < sockets.length; index++) {
      const socket = sockets[index]!;
      notifyOutgoing(socket, parcel);
      const outlet = outlets ? outlets[index]! : this.outletOf(socket);
      if (volatile && outlet.isBehind) {
        this.counters.dropped.inc({ reason: "volatile" });
        continue;
      }
      this.#delivered++;
      if (!outlet.gather(parcel, fannedOut)) {
        outlet.write(parcel);
      } else if (outlet.queued < place) {
        outlet.queued = place;
        (fannedOut ? this.#bulk : this.#prompt).push(outlet);
      }
    }
    this.#gatheredBytes += parcel.frame?.bytes ?? 0;
    if (this.flushIntervalMs === 0 || this.saturated) this.#immediate ??= setImmediate(this.#flushSlice);
    else this.#timer ??= setTimeout(this.#flushSlice, this.flushIntervalMs);
  }

  /** For Warren's own housekeeping, which is no delivery: it is not counted, and outgoing listeners do not see it. */
  sendQuietly(socket: Socket, parcel: Parcel): void {
    this.outletOf(socket).write(parcel);
  }

  flushAll(): void {
    this.#flush(Infinity);
  }

  #outletsOf(sockets: readonly Socket[]): Outlet[] {
    let outlets = this.#outlets.get(sockets);
    if (!outlets) this.#outlets.set(sockets, (outlets = sockets.map((socket) => this.outletOf(socket))));
    return outlets;
  }

  readonly #flushSlice = (): void => this.#flush(performance.now() + SLICE_MS);

  #flush(deadline: number): void {
    clearTimeout(this.#timer);
    clearImmediate(this.#immediate);
    this.#timer = this.#immediate = undefined;
    this.counters.delivered.inc(this.#delivered);
    this.#delivered = 0;

    flushUntil(this.#prompt, deadline);
    // Small deliveries go first, but never starve a large one.
    if (this.#bulk.length > 0) flushUntil(this.#bulk, Math.max(deadline, performance.now() + SLICE_MS / 2));
    if (this.#prompt.length + this.#bulk.length > 0) this.#immediate = setImmediate(this.#flushSlice);
    else this.#gatheredBytes = 0;
  }
}

function flushUntil(queue: Outlet[], deadline: number): void {
  let done = 0;
  while (done < queue.length) {
    const outlet = queue[done++]!;
    outlet.queued = Queued.No;
    outlet.flush();
    if (done % WRITES_BETWEEN_CLOCK_READS === 0 && performance.now() > deadline) break;
  }
  if (done === queue.length) queue.length = 0;
  else queue.splice(0, done);
}
