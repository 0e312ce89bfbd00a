import { malformed } from "../base/errors";
import { CLUSTER_PARTITIONS, SHARED_LOGS, type SharedLog } from "../routing/partitions";
import { checkWireVersion, WIRE_VERSION } from "./versions";

/** A process that cannot use the replay log. */
export interface LogFault {
  /** Which process it is, in words. */
  readonly name: string;
  readonly reason: string;
}

/** Logs that lack something. */
export interface Holes {
  readonly logs: readonly SharedLog[];
  /** Where the empty key's log is among them. Absent for every partition. */
  readonly partitions?: readonly number[];
}

/** What processes that have the replay log tell each other about it, over the broker. Only they bind its key. */
export interface Notice {
  readonly from: string;
  readonly holes?: Holes;
  readonly fault?: LogFault;
  /** The logs of what a worker has lately emitted to other workers. If it is killed, they may lack its last emits. */
  readonly emitting?: readonly SharedLog[];
}

export const NOTICE_KEY = "notice";

export const encodeNotice = (notice: Notice): Buffer =>
  Buffer.from(JSON.stringify({ version: WIRE_VERSION, ...notice }));

export function decodeNotice(message: Buffer): Notice {
  let notice: (Notice & { version?: unknown }) | null;
  try {
    notice = JSON.parse(message.toString()) as typeof notice;
  } catch {
    throw malformed("a notice is not JSON");
  }
  checkWireVersion(notice?.version);
  const { from, holes, fault, emitting = [] } = notice!;
  const isValid =
    typeof from === "string" &&
    areBelow(emitting, SHARED_LOGS) &&
    (!holes || (areBelow(holes.logs, SHARED_LOGS) && areBelow(holes.partitions ?? [], CLUSTER_PARTITIONS))) &&
    (!fault || (typeof fault.name === "string" && typeof fault.reason === "string"));
  if (!isValid) throw malformed("a notice has the wrong shape");
  return notice!;
}

const areBelow = (list: unknown, bound: number): boolean =>
  Array.isArray(list) && list.every((item: number) => Number.isInteger(item) && item >= 0 && item < bound);
