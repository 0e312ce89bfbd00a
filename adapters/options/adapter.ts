import type { Namespace } from "socket.io";
import { amount, duration, invalid, oneOf } from "../base/option-checks";
import { ownOptions, type OptionNames } from "../base/own-options";
import type { SendVia } from "../protocol/heartbeat";
import { CONNECTION_OPTIONS, MIB, resolveSettings, type ConnectionOptions, type Settings } from "./connection";

/** What Socket.IO takes as its `adapter`: a class, or the function that an adapter's `createAdapter()` returns. */
export type AdapterConstructor = (new (namespace: Namespace) => object) | ((namespace: Namespace) => object);

export interface AdapterOptions extends ConnectionOptions {
  /** How long a key stays bound after its last room has gone. Default 20,000. */
  unbindDelayMs?: number;
  /** How long writes to a socket may be gathered. Default 0: until the end of the tick. */
  flushIntervalMs?: number;
  /** How long `join` waits for its key while the broker is away. Default 5,000. */
  joinTimeoutMs?: number;
  /** A client that stays this far behind, and is not catching up, is disconnected. Default 1 MiB. */
  maxBacklogBytes?: number;
  /** The cap on this worker's queue at the broker. Default 64 MiB. */
  maxQueueBytes?: number;
  /** With federated brokers, the name of this worker's cell. Only workers of one cell are peers. Default `""`. */
  cell?: string;
  /** The adapter in use today, as it is passed to Socket.IO. The worker then listens on both, for a rolling move. */
  migrateFrom?: AdapterConstructor;
  /** With `migrateFrom`, the adapter through which the worker sends and asks. Default `"old"`. */
  sendVia?: SendVia;
}

const ADAPTER_OPTIONS: OptionNames<AdapterOptions> = {
  ...CONNECTION_OPTIONS,
  unbindDelayMs: true,
  flushIntervalMs: true,
  joinTimeoutMs: true,
  maxBacklogBytes: true,
  maxQueueBytes: true,
  cell: true,
  migrateFrom: true,
  sendVia: true,
};

export type MigrationSettings = Readonly<Required<Pick<AdapterOptions, "migrateFrom" | "sendVia">>>;

export type AdapterSettings = Settings &
  Readonly<Required<Omit<AdapterOptions, keyof ConnectionOptions | keyof MigrationSettings>>> & {
    readonly migration: MigrationSettings | undefined;
  };

export function resolveAdapterSettings(given: AdapterOptions): AdapterSettings {
  const options = ownOptions(given, ADAPTER_OPTIONS);
  const shared = resolveSettings(options);
  const { cell = "" } = options;
  if (typeof cell !== "string") throw invalid("cell", "a string", cell);
  return {
    ...shared,
    cell,
    unbindDelayMs: duration("unbindDelayMs", options.unbindDelayMs, 20_000),
    flushIntervalMs: duration("flushIntervalMs", options.flushIntervalMs, 0),
    joinTimeoutMs: duration("joinTimeoutMs", options.joinTimeoutMs, 5000),
    maxBacklogBytes: amount("maxBacklogBytes", options.maxBacklogBytes, MIB),
    maxQueueBytes: amount("maxQueueBytes", options.maxQueueBytes, 64 * MIB),
    migration: resolveMigration(options),
  };
}

function resolveMigration({ migrateFrom, sendVia: given }: AdapterOptions): MigrationSettings | undefined {
  const sendVia = oneOf("sendVia", given, ["old", "warren"]);
  if (migrateFrom === undefined) {
    // "warren" may stay, so that the last stage only has to take `migrateFrom` away.
    if (given === "old") throw invalid("sendVia", '"warren", or left out, when there is no migrateFrom', given);
    return undefined;
  }
  // The value is not repeated in the error, since it may be a Redis client or its URL.
  if (!isConstructor(migrateFrom)) {
    throw invalid("migrateFrom", "what Socket.IO takes as its adapter: a class, or what createAdapter() returns");
  }
  return { migrateFrom, sendVia };
}

/** Socket.IO calls its adapter with `new`, which an arrow function does not allow. This finds out without a call. */
function isConstructor(value: AdapterConstructor): boolean {
  try {
    Reflect.construct(Object, [], value);
    return true;
  } catch {
    return false;
  }
}
