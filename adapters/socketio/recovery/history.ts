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

  /** As if the socket had never been there. */
  revoke(room: string): void {
    this.stays = this.stays.filter((stay) => stay.room !== room);
  }

  /** Whether the socket was among the record's recipients at the time. */
  wasMeant(logged: LoggedRecord): boolean {
    const { rooms, except } = logged.record;
    const wasIn = (list: readonly string[]): boolean =>
      this.stays.some(
        ({ room, from, to }) => list.includes(room) && isAfter(logged, from) && !(to && isAfter(logged, to)),
      );
    return isAfter(logged, this.since) && (rooms.length === 0 || wasIn(rooms)) && !wasIn(except);
  }

  /** The logs that can hold something for the socket after a stamp, each with the stamp after which to read it. */
  logsAfter(stamp: number, privateLog: string): Map<LogName, number> {
    const starts = new Map<LogName, number>([
      [EVERYONE, stamp],
      [privateLog, stamp],
    ]);
    for (const { key, from, followedAfter = 0 } of this.stays) {
      const start = Math.max(stamp, from.stamp, followedAfter);
      starts.set(key, Math.min(start, starts.get(key) ?? Infinity));
    }
    return starts;
  }

  #current(room: string): Stay | undefined {
    return this.stays.find((stay) => stay.room === room && !stay.to);
  }
}
