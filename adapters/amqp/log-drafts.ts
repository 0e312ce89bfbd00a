import { KEY_COUNT } from "../routing/keys";
import { EntryDraft, type LogName, type LogWriter } from "../wire/log-entry";
import { isTransient } from "../wire/record";
import type { Draft, Route } from "./batcher";

/**
 * Appends consecutive batches to the replay log in one round trip, and gives each its sequence.
 * A batch of transient records gets none. When the log cannot be reached, the others are marked `"failed"`.
 */
export async function logDrafts(log: LogWriter, sender: string, drafts: Draft[]): Promise<void> {
  const firstSerial = drafts[0]!.serial;
  const entries = new Map<LogName, EntryDraft>();
  /** For each batch that has something to log: the index of its last record in each of its keys' logs. */
  const lastIndexes = new Map<Draft, Map<LogName, number>>();
  let index = 0;
  for (const draft of drafts) {
    const last = new Map<LogName, number>();
    draft.records.forEach((record, i) => {
      for (const name of isTransient(record) ? [] : logsOf(draft.routes[i]!)) {
        let entry = entries.get(name);
        if (!entry) entries.set(name, (entry = new EntryDraft(sender, firstSerial)));
        entry.add(index + i, record);
        last.set(name, index + i);
      }
    });
    if (last.size > 0) lastIndexes.set(draft, last);
    index += draft.records.length;
  }
  if (entries.size === 0) return;

  const end = await log.append(index, entries).catch(() => undefined);
  if (!end) {
    for (const draft of lastIndexes.keys()) draft.sequence = "failed";
    return;
  }
  const heads = new Float64Array(KEY_COUNT);
  for (let key = 0; key < KEY_COUNT; key++) heads[key] = end.headBefore(key);
  for (const [draft, last] of lastIndexes) {
    const before = heads.slice();
    draft.sequence = {
      epoch: end.epoch,
      stamp: end.stamp + draft.serial - firstSerial,
      headBefore: (key) => before[key]!,
    };
    for (const [name, lastIndex] of last) if (typeof name === "number") heads[name] = end.stamp + lastIndex;
  }
}

function logsOf(route: Route): readonly LogName[] {
  if ("privateLog" in route) return [route.privateLog];
  return "routingKey" in route ? [] : route;
}
