import { CLUSTER_PARTITIONS } from "../routing/partitions";
import type { LoggedRecord } from "./log-entry";

/** A place in one partition of the replay log. Positions count records, and a new epoch starts above the last one's. */
export interface LogPosition {
  readonly epoch: number;
  readonly position: number;
}

/** How far a worker has delivered other processes' records. */
export interface Frontier {
  /** By partition: all up to here has been delivered. 0 where that is not known. */
  readonly positions: readonly number[];
  /**
   * Senders with records beyond those positions that have been delivered too, each with the last one's sequence number.
   * No order of positions keeps every sender's order across partitions, so there are such senders now and then.
   */
  readonly ahead?: Readonly<Record<string, number>>;
}

/**
 * A point in what one worker has delivered. It delivers its own records at once, before they have a position, so the
 * point also has the sequence number of that worker's own last record.
 */
export interface Checkpoint extends Frontier {
  readonly worker: string;
  readonly sequence: number;
}

/** The offset that a client keeps: everything for it up to this checkpoint has been written to it. */
export interface Cursor extends Checkpoint {
  /** The partitions that the socket reads, the one with its session first. */
  readonly partitions: readonly number[];
  /** Only on a single Redis. */
  readonly epoch?: number;
}

/** Whether the worker had yet to deliver the record at this checkpoint. */
export function isAfter({ sender, sequence, partition, position }: LoggedRecord, checkpoint: Checkpoint): boolean {
  if (sender === checkpoint.worker) return sequence > checkpoint.sequence;
  return position > checkpoint.positions[partition]! && sequence > (checkpoint.ahead?.[sender] ?? -1);
}

/** Whether a checkpoint is at or past a mark, as far as these partitions tell. */
export function hasReached(checkpoint: Checkpoint, mark: Checkpoint, partitions: readonly number[]): boolean {
  const leads = partitions.map((partition) => checkpoint.positions[partition]! - mark.positions[partition]!);
  if (leads.some((lead) => lead < 0)) return false;
  if (checkpoint.worker === mark.worker && checkpoint.sequence < mark.sequence) return false;
  const hasAll = ([sender, sequence]: [string, number]): boolean => (checkpoint.ahead?.[sender] ?? 0) >= sequence;
  return leads.some((lead) => lead > 0) || Object.entries(mark.ahead ?? {}).every(hasAll);
}

/** An offset from which nothing can be recovered. */
export const NO_CURSOR = "-";

/*
 * Numbers are in base 36, and no offset needs escaping in JSON.
 *
 *   on a single Redis    1.<epoch>.<position − epoch>.<worker>.<sequence>
 *   on Redis Cluster     2.<worker>.<sequence>, then ~<partition><position> for each partition,
 *                        and _<sender><sequence> for each sender that is ahead
 */
const SINGLE = /^1\.([0-9a-z]{1,11})\.([0-9a-z]{1,11})\.([0-9a-f]{12})\.([0-9a-z]{1,10})$/;
const PARTITIONED =
  /^2\.([0-9a-f]{12})\.([0-9a-z]{1,10})((?:~[0-9ab][0-9a-z]{1,11}){1,12})((?:_[0-9a-f]{12}[0-9a-z]{1,10}){0,64})$/;
const MAX_SENDERS_AHEAD = 64;
const ID_LENGTH = 12;
export const ONLY_PARTITION: readonly number[] = [0];

/** An epoch is too large for V8's fast way to write a number, and it seldom changes. */
let latest = { epoch: 0, digits: "0" };

export function formatCursor({ epoch, positions, partitions, ahead, worker, sequence }: Cursor): string {
  if (epoch !== undefined) {
    if (epoch !== latest.epoch) latest = { epoch, digits: epoch.toString(36) };
    return `1.${latest.digits}.${(positions[0]! - epoch).toString(36)}.${worker}.${sequence.toString(36)}`;
  }
  const senders = ahead ? Object.entries(ahead) : [];
  if (senders.length > MAX_SENDERS_AHEAD) return NO_CURSOR;
  let text = `2.${worker}.${sequence.toString(36)}`;
  for (const partition of partitions) text += `~${partition.toString(36)}${positions[partition]!.toString(36)}`;
  for (const [sender, last] of senders) text += `_${sender}${last.toString(36)}`;
  return text;
}

/** The text comes from a client, so it may be anything. */
export function parseCursor(text: string): Cursor | undefined {
  const single = SINGLE.exec(text);
  if (single) {
    const epoch = number(single[1]!);
    const positions = [epoch + number(single[2]!)];
    return { epoch, positions, partitions: ONLY_PARTITION, worker: single[3]!, sequence: number(single[4]!) };
  }
  const match = PARTITIONED.exec(text);
  if (!match) return undefined;
  const positions = new Array<number>(CLUSTER_PARTITIONS).fill(0);
  const partitions = itemsOf(match[3]!, "~").map((item) => {
    positions[number(item[0]!)] = number(item.slice(1));
    return number(item[0]!);
  });
  const senders = itemsOf(match[4]!, "_").map(
    (item) => [item.slice(0, ID_LENGTH), number(item.slice(ID_LENGTH))] as const,
  );
  const ahead = senders.length > 0 ? Object.fromEntries(senders) : undefined;
  return { positions, partitions, ahead, worker: match[1]!, sequence: number(match[2]!) };
}

const number = (digits: string): number => parseInt(digits, 36);
const itemsOf = (list: string, mark: string): string[] => list.split(mark).slice(1);
