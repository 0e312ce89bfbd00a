import { EVERYONE, type Key } from "../../routing/keys";
import type { LoggedRecord, LogName } from "../../wire/log-entry";
import { isAfter, type Position } from "../../wire/position";
import type { Stay } from "../../wire/session";

/** Past stays beyond this many are forgotten, and with them the chance to resume from before they ended. */
const MAX_PAST_STAYS = 64;

/** Which rooms a socket was in, and when. It decides what a resumed socket may be sent. */
export class History {
  constructor(
    /** Nothing before this is known. */
    public since: Position,
    public stays: Stay[] = [],
  ) {}

  get rooms(): string[] {
    return this.stays.filter((stay) => !stay.to).map((stay) => stay.room);
  }

  join(room: string, key: Key, from: Position): void {
    if (!this.#current(room)) this.stays.push({ room, key, from });
  }

  leave(room: string, to: Position): void {
    const stay = this.#current(room);
    if (!stay) return;
    // Past stays are kept in the order in which they ended.
    this.stays.splice(this.stays.indexOf(stay), 1);
    this.stays.push({ ...stay, to });
    const past = this.stays.filter((each) => each.to);
    if (past.length <= MAX_PAST_STAYS) return;
    this.since = past[0]!.to!;
    this.stays.splice(this.stays.indexOf(past[0]!), 1);
  }

  /** Leaves the room, and gives up what was missed there. */
  revoke(room: string, at: Position): void {
    for (const stay of this.stays) if (stay.room === room) stay.revoked = true;
    this.leave(room, at);
  }

  /** Starts a stay at a missed command, or moves the current one back to it. Returns whether that was needed. */
  joinAt(room: string, key: Key, command: LoggedRecord, from: Position): boolean {
    if (this.stays.some((stay) => stay.room === room && covers(stay, command))) return false;
    const later = this.#current(room);
    this.stays = this.stays.filter((stay) => stay !== later);
    this.stays.push({ room, key, from, followedAfter: from.stamp });
    return true;
  }

  /** Ends the stay that a missed command ended, and no later one. Returns whether that was the current stay. */
  leaveAt(room: string, command: LoggedRecord, to: Position): boolean {
    const stay = this.stays.find((each) => each.room === room && covers(each, command));
    if (!stay) return false;
    const wasCurrent = !stay.to;
    if (wasCurrent) this.leave(room, to);
    else stay.to = to;
    return wasCurrent;
  }

  /** Whether all that follows the position is known. */
  reachesBackTo(position: Position): boolean {
    return hasReached(position, this.since);
  }

  /** Whether the socket was among the record's recipients at the time. */
  wasMeant(logged: LoggedRecord): boolean {
    const { rooms, except } = logged.record;
    const wasIn = (list: readonly string[], stay: Stay): boolean => list.includes(stay.room) && covers(stay, logged);
    return (
      isAfter(logged, this.since) &&
      (rooms.length === 0 || this.stays.some((stay) => !stay.revoked && wasIn(rooms, stay))) &&
      !this.stays.some((stay) => wasIn(except, stay))
    );
  }

  /** The logs that can hold something for the socket after a position, each with the stamp after which to read it. */
  logsAfter(position: Position, privateLog: string): Map<LogName, number> {
    const { stamp } = position;
    const starts = new Map<LogName, number>([
      [EVERYONE, stamp],
      [privateLog, stamp],
    ]);
    for (const { key, from, to, followedAfter = 0, revoked } of this.stays) {
      if (revoked || (to && hasReached(position, to))) continue;
      const start = Math.max(stamp, from.stamp, followedAfter);
      starts.set(key, Math.min(start, starts.get(key) ?? Infinity));
    }
    return starts;
  }

  #current(room: string): Stay | undefined {
    return this.stays.find((stay) => stay.room === room && !stay.to);
  }
}

function hasReached({ stamp, worker, serial }: Position, mark: Position): boolean {
  return stamp >= mark.stamp && (worker !== mark.worker || serial >= mark.serial);
}

function covers({ from, to }: Stay, logged: LoggedRecord): boolean {
  return isAfter(logged, from) && !(to && isAfter(logged, to));
}
