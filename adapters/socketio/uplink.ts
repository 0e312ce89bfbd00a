import type { Route } from "../amqp/batcher";
import { workerKey, type Sender } from "../amqp/broker";
import { OutboxMetrics } from "../amqp/outbox-metrics";
import { Outbox } from "../amqp/outbox";
import type { Status } from "../amqp/status";
import type { ReplayLog } from "../redis/replay-log";
import { EVERYONE, type Key } from "../routing/keys";
import { TO_EVERYONE } from "../routing/router";
import { encodeCommand, type Command } from "../wire/command";
import { messageOf, WarrenError } from "../base/errors";
import type { Payload } from "../wire/payload";
import { Flag, NO_ROOMS, RecordEncoder, type Target } from "../wire/record";
import type { AdapterSettings } from "./options";

export interface UplinkParts {
  id: string;
  log: ReplayLog | undefined;
  destinationOf(key: Key): string;
  status(status: Status): void;
  dropped(error: WarrenError): void;
}

const NOBODY: Target = { namespace: "/", rooms: NO_ROOMS, except: NO_ROOMS };

/**
 * All that a worker sends. Nothing here throws: `io.emit` often passes on what a client sent, and no client may crash
 * a worker. What cannot be sent is counted and reported, and the peers are told to warn their sockets.
 */
export class Uplink {
  readonly sender: Sender;
  readonly outbox: Outbox;
  /** The serial of this worker's last record that is meant for the log. */
  loggedSerial = 0;
  readonly #metrics: OutboxMetrics;
  readonly #records = new RecordEncoder();
  #owesGap = false;

  constructor(
    private readonly settings: AdapterSettings,
    private readonly parts: UplinkParts,
  ) {
    const { id, log } = parts;
    this.#metrics = new OutboxMetrics(settings.registry, "adapter");
    this.sender = settings.broker.openSender(`${settings.exchange} worker ${id}`, (status) => {
      this.outbox.setStatus(status);
      parts.status(status);
    });
    this.outbox = new Outbox(settings, {
      id,
      log,
      sender: this.sender,
      metrics: this.#metrics,
      totalOrder: true,
      destinationOf: (key) => parts.destinationOf(key),
      failed: (error, missed) => {
        if (missed) this.#noteLoss();
        parts.dropped(error);
      },
    });
  }

  /** Sends to the workers that hold the target's rooms, or by `route`. Returns whether the outbox took it. */
  send(target: Target, payload: Payload, flags: number, route?: Route): boolean {
    try {
      const keys = route ? TO_EVERYONE : this.settings.router.keysToSend(target.rooms);
      void this.outbox.add(this.#records.encode(target, payload, flags, keys[0]!), route ?? keys);
      if (!(flags & Flag.Transient)) this.loggedSerial = this.outbox.serial;
      return true;
    } catch (error) {
      // An emit after `close()` comes too late to be promised, and must not fail the recoveries of a whole deploy.
      if (!(flags & Flag.Transient) && !this.outbox.closing) this.#noteLoss();
      this.refuse(error);
      return false;
    }
  }

  /** Sends a command that changes sockets, which is logged like an event. */
  command(target: Target, command: Command): void {
    this.#sendCommand(target, command, 0);
  }

  /** Sends to every worker something that only matters now. */
  announce(target: Target, command: Command): void {
    this.#sendCommand(target, command, Flag.Transient, TO_EVERYONE);
  }

  tell(worker: string, command: Command, target = NOBODY): boolean {
    // The goodbye that follows answers whatever is asked of a closing worker.
    if (this.outbox.closing) return false;
    return this.#sendCommand(target, command, Flag.Transient, { routingKey: workerKey(worker) });
  }

  /** Counts and reports a call that could not be carried out. */
  refuse(cause: unknown): void {
    const error = cause instanceof WarrenError ? cause : new WarrenError("INVALID_ROOM", messageOf(cause), { cause });
    this.#metrics.failed(error.code, 1);
    this.parts.dropped(error);
  }

  /** To be called now and then while the broker is in reach, and before closing. */
  admitLosses(): void {
    if (!this.#owesGap) return;
    try {
      const notice = this.#records.encode(NOBODY, encodeCommand({ type: "gap" }), Flag.Transient, EVERYONE);
      this.outbox.add(notice, TO_EVERYONE).catch(() => (this.#owesGap = true));
      this.#owesGap = false;
    } catch {
      // The outbox is still full, and the next call tries again.
    }
  }

  #sendCommand(target: Target, command: Command, flags: number, route?: Route): boolean {
    try {
      return this.send(target, encodeCommand(command), flags, route);
    } catch (error) {
      this.refuse(error);
      return false;
    }
  }

  #noteLoss(): void {
    this.#owesGap = true;
    this.parts.log?.noteLapse();
  }
}
