import { extended } from "../base/collections";
import { EVERYONE } from "../routing/keys";
import { isIdLog, type SharedLog } from "../routing/partitions";
import { ONLY_PARTITION, type Checkpoint } from "./checkpoint";
import { checkVersion } from "./versions";

/** A time that a socket spent in a room. */
export interface RoomInterval<Point = Checkpoint> {
  /** Rises in the order in which a session's intervals were opened or ended. */
  readonly id: number;
  readonly room: string;
  readonly key: SharedLog;
  readonly from: Point;
  /** Absent while the socket is still in the room. */
  to?: Point;
  /** The position in the key's partition after which the socket's worker received the key, once that is known. */
  followedAfter?: number;
  /** Middleware took the room away. The interval entitles the socket to nothing, and still counts for `except`. */
  revoked?: true;
}

/** The part of a session that is small, and written at each save. */
export interface SessionHead<Point = Checkpoint> {
  readonly sid: string;
  readonly namespace: string;
  /** That of the partition in which it is saved. */
  readonly epoch: number;
  /** Rises with each resume. Only the latest may save. */
  readonly generation: number;
  /** The worker that held the socket. */
  readonly worker: string;
  /** Every partition that the socket has had a room in, its own first. */
  readonly partitions: readonly number[];
  /** Nothing before this can be replayed. */
  readonly since: Point;
  /** Commands up to here have had their effect on the intervals. */
  readonly savedAt: Point;
}

/** What another worker needs to resume a socket. */
export interface SavedSession extends SessionHead {
  readonly data: unknown;
  readonly intervals: RoomInterval[];
}

/*
 * A session is a hash. Version 1 has all of it as JSON in `state`, and knows one partition. It calls the intervals
 * `stays`, and a checkpoint's position and sequence `stamp` and `serial`. Version 2 has only the head in `state`, the
 * socket's data in `data`, and each interval in `room:<id>`, so that a change costs the same however many rooms there are.
 */
export const SESSION_IN_PARTS = 2;
const INTERVAL_FIELD = "room:";

type StoredPoint = { stamp: number; worker: string; serial: number };
type Whole = Omit<SessionHead<StoredPoint>, "partitions"> & {
  version: 1;
  data: unknown;
  stays: (Omit<RoomInterval<StoredPoint>, "id"> & { id?: undefined })[];
};

const NEVER: StoredPoint = { stamp: Number.MAX_SAFE_INTEGER, worker: "", serial: 0 };

const toStored = ({ positions, worker, sequence }: Checkpoint) => ({ stamp: positions[0]!, worker, serial: sequence });
const fromStored = ({ stamp, worker, serial }: StoredPoint) => ({ positions: [stamp], worker, sequence: serial });

/** Version 1, as the names and values of its fields. */
export function encodeWholeSession(head: SessionHead, data: unknown, intervals: RoomInterval[]): string[] {
  const { sid, namespace, epoch, generation, worker } = head;
  const stays = intervals.flatMap((each) => {
    const stay = extended(each, { id: undefined, from: toStored(each.from), to: each.to && toStored(each.to) });
    // An earlier release binds the key of each open stay. One that ends in the far future has it only read the log.
    return isIdLog(each.key) && !each.to
      ? [
          { ...stay, key: EVERYONE },
          { ...stay, to: NEVER },
        ]
      : stay;
  });
  const [since, savedAt] = [toStored(head.since), toStored(head.savedAt)];
  const whole: Whole = { version: 1, sid, namespace, epoch, generation, worker, data, since, savedAt, stays };
  return ["state", JSON.stringify(whole)];
}

export const encodeSessionData = (data: unknown): string => JSON.stringify({ data });

/** Version 2. `data` is left as it is when it is absent, and an interval that is gone has an empty value. */
export function encodeSessionParts(
  head: SessionHead,
  data: string | undefined,
  intervals: Iterable<readonly [id: number, interval: RoomInterval | undefined]>,
): string[] {
  // A partition that the socket reads only later has nothing for it from before then.
  const trim = (point: Checkpoint): Checkpoint => ({
    ...point,
    positions: point.positions.map((position, partition) => (head.partitions.includes(partition) ? position : 0)),
  });
  const fields = ["state", JSON.stringify({ version: SESSION_IN_PARTS, ...head })];
  if (data !== undefined) fields.push("data", data);
  for (const [id, interval] of intervals) {
    const trimmed = interval && extended(interval, { from: trim(interval.from), to: interval.to && trim(interval.to) });
    fields.push(INTERVAL_FIELD + id, trimmed ? JSON.stringify(trimmed) : "");
  }
  return fields;
}

export function decodeSession(fields: Record<string, string>): SavedSession {
  const stored = JSON.parse(fields.state!) as Whole | (SessionHead & { version: typeof SESSION_IN_PARTS });
  checkVersion("session", stored.version);
  if (stored.version === 1) {
    const intervals = stored.stays
      .filter(({ to }) => to?.stamp !== NEVER.stamp)
      .map((each, id) => ({
        ...each,
        id,
        from: fromStored(each.from),
        to: each.to && fromStored(each.to),
      }));
    const [since, savedAt] = [fromStored(stored.since), fromStored(stored.savedAt)];
    return { ...stored, partitions: ONLY_PARTITION, since, savedAt, intervals };
  }
  const intervals = Object.entries(fields)
    .filter(([name]) => name.startsWith(INTERVAL_FIELD))
    .map(([, json]) => JSON.parse(json) as RoomInterval)
    .sort((a, b) => a.id - b.id);
  return { ...stored, data: (JSON.parse(fields.data!) as { data: unknown }).data, intervals };
}
