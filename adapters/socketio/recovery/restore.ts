import { setTimeout as sleep } from "node:timers/promises";
import type { ReplayLog } from "../../redis/replay-log";
import { EVERYONE } from "../../routing/keys";
import { parseCursor, type Cursor } from "../../wire/position";
import type { SavedSession } from "../../wire/session";
import type { ClusterNode } from "../cluster-node";
import { History } from "./history";
import type { Keeper } from "./keeper";
import type { Sequencer } from "./sequencer";
import { bounce } from "./session";

/** A session whose missed events are all in the log, waiting for middleware to let its client in. */
export interface Restored {
  readonly saved: SavedSession;
  readonly cursor: Cursor;
  readonly history: History;
}

/** Why a session cannot be resumed. These are the metric's labels. */
export type Refusal = "bad-offset" | "no-session" | "log-incomplete";

export interface RestoreParts {
  node: ClusterNode;
  log: ReplayLog;
  sequencer: Sequencer;
  keeper: Keeper;
}

const PRIVATE_ID = /^[\w-]{20}$/;
const WRITER_CHECKS = 4;
const WRITER_CHECK_INTERVAL_MS = 75;

/** Finds out whether a client can resume, and has this worker receive its rooms' keys. Both arguments are the client's. */
export async function restore(
  parts: RestoreParts,
  namespace: string,
  pid: string,
  offset: string,
): Promise<Restored | Refusal> {
  const { node, log, sequencer, keeper } = parts;
  if (!PRIVATE_ID.test(pid)) return "no-session";
  // The client knows before this worker does that their old connection is dead.
  const halfOpen = keeper.find(pid);
  if (halfOpen) bounce(halfOpen);
  const cursor = parseCursor(offset);
  if (!cursor) return "bad-offset";

  await keeper.saveNow();
  const saved = await keeper.store.load(pid);
  if (saved?.namespace !== namespace) return "no-session";
  if (saved.epoch !== cursor.epoch || cursor.stamp < saved.since.stamp) return "log-incomplete";

  const history = new History(saved.since, saved.stays);
  const keys = saved.stays.filter(({ key, to }) => key !== EVERYONE && !to).map(({ key }) => key);
  const { downlink, intake } = node;
  for (const key of keys) downlink.bindings.retain(key);
  try {
    await Promise.all([downlink.whenReceiving(keys), awaitWriter(log, cursor)]);
    await Promise.all(keys.flatMap((key) => sequencer.whenFollowed(key) ?? []));
    await sequencer.catchUp();
    if (log.lapsed || intake.epoch !== cursor.epoch) return "log-incomplete";
    if (cursor.stamp > intake.stamp) return "bad-offset";
    await Promise.all(
      Array.from(history.logsAfter(cursor.stamp, pid), ([name, after]) => log.verify(name, cursor.epoch, after)),
    );
    return { saved, cursor, history };
  } finally {
    for (const key of keys) downlink.bindings.release(key);
  }
}

/**
 * The old worker delivered its own events before it logged them. One that got into the log after the replay would
 * reach the client a second time. A killed worker's never do, so the wait is short.
 */
async function awaitWriter(log: ReplayLog, { worker, serial }: Cursor): Promise<void> {
  for (let check = 1; serial > 0 && check < WRITER_CHECKS; check++) {
    const appended = await log.lastSerialOf(worker);
    if (appended >= serial) return;
    await sleep(WRITER_CHECK_INTERVAL_MS);
  }
}
