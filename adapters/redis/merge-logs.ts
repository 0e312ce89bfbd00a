import type { LoggedRecord, LogName } from "../wire/log-entry";
import type { LogReader } from "./replay-log";

/**
 * Yields the records of several logs, each from after its own stamp and up to `upTo`, once and in stamp order.
 * It holds one page of each log at most, and throws at a hole.
 */
export async function* mergeLogs(
  reader: LogReader,
  epoch: number,
  starts: Map<LogName, number>,
  upTo: number,
): AsyncGenerator<LoggedRecord[]> {
  const logs = Array.from(starts, ([name, after]) => ({ name, completeTo: after }));
  let unsent: LoggedRecord[] = [];
  for (let horizon = Math.min(...starts.values()); horizon < upTo;) {
    const behind = logs.filter((log) => log.completeTo <= horizon);
    const pages = await Promise.all(behind.map((log) => reader.read(log.name, epoch, log.completeTo)));
    behind.forEach((log, i) => (log.completeTo = pages[i]!.completeTo));
    horizon = Math.min(upTo, ...logs.map((log) => log.completeTo));

    const all = unsent.concat(...pages.map((page) => page.records)).sort((a, b) => a.stamp - b.stamp);
    unsent = all.filter(({ stamp }) => stamp > horizon);
    // A record with several keys is in each of their logs.
    yield all.filter(({ stamp }, i) => stamp <= horizon && stamp !== all[i - 1]?.stamp);
  }
}
