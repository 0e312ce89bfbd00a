import type { Logger } from "../base/logger";
import type { Counters } from "../delivery/metrics";
import type { WriteScheduler } from "../delivery/write-scheduler";
import type { Frontier, LogPosition } from "../protocol/checkpoint";
import type { Command } from "../protocol/command";
import type { Payload } from "../protocol/payload";
import type { Target } from "../protocol/record";
import type { SharedLog } from "../routing/partitions";
import type { Router } from "../routing/router";
import type { ReplayLog } from "./replay-log";

/** All that recovery needs of the rest of a worker. Each of its classes takes a subset. */
export interface RecoveryParts {
  id: string;
  log: ReplayLog;
  logger: Logger;
  counters: Counters;
  scheduler: Pick<WriteScheduler, "send" | "writerOf">;
  router: Pick<Router, "logsToRead">;
  follower: {
    /** How far this worker has delivered other processes' records. An epoch is 0 until there is one. */
    readonly progress: { epochOf(partition: number): number; frontier(): Frontier };
    /** Resolves, once all that is in the partition has been delivered, with the position of its last record. */
    catchUp(partition: number): Promise<number>;
  };
  faults: {
    sessionsLost(partition: number): void;
    hasHoleSince(time: number, partition: number, log: SharedLog): boolean;
  };
  interest: {
    retain(room: string, isSocket: boolean): void;
    release(room: string): void;
    holdingOf(room: string): { watch?: { pending?: unknown; start?: LogPosition } } | undefined;
  };
  consumer: { whenReceiving(rooms: string[]): Promise<unknown> | undefined };
  outbox: { logged(): Promise<number> };
  producer: {
    readonly loggedSequence: number;
    send(target: Target, payload: Payload, flags: number, route: { privateLog: string; partition: number }): unknown;
    sendTo(worker: string, command: Command, target: Target): unknown;
  };
}
