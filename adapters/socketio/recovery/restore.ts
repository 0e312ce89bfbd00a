import { setTimeout as sleep } from "node:timers/promises";
import { COMMAND_TIMEOUT_MS } from "../../redis/connection";
import type { ReplayLog } from "../../redis/replay-log";
import { EVERYONE } from "../../routing/keys";
import { parseCursor, type Cursor, type Position } from "../../wire/position";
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
  /** The log's count of lapses when it was found whole. */
  readonly lapses: number;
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
/** A worker that lives has finished an append by then, or has given it up and ends the epoch. */
const WRITER_SILENCE_MS = COMMAND_TIMEOUT_MS + 250;
const LONGEST_WRITER_WAIT_MS = 5000;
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
  const history = new History(saved.since, saved.stays);
  if (saved.epoch !== cursor.epoch || !history.reachesBackTo(cursor)) return "log-incomplete";
  // Left open, it would be taken from this worker, which may have followed the key only since now.
  for (const stay of saved.stays) stay.followedAfter ??= 0;

  const keys = saved.stays.filter(({ key, to }) => key !== EVERYONE && !to).map(({ key }) => key);
  const { downlink, intake } = node;
  for (const key of keys) downlink.bindings.retain(key);
  try {
    await Promise.all([downlink.whenReceiving(keys), awaitWriter(log, cursor), awaitWriter(log, saved.savedAt)]);
    await Promise.all(keys.flatMap((key) => sequencer.whenFollowed(key) ?? []));
    await sequencer.catchUp();
    if (log.lapsed || intake.epoch !== cursor.epoch) return "log-incomplete";
    if (cursor.stamp > intake.stamp) return "bad-offset";
    const { lapses } = log;
    await Promise.all(
      Array.from(history.logsAfter(cursor, pid), ([name, after]) => log.verify(name, cursor.epoch, after)),
    );
    return { saved, cursor, history, lapses };
  } finally {
    for (const key of keys) downlink.bindings.release(key);
  }
}

/**
 * The old worker delivered its own events before it logged them. One that got into the log after the replay would
 * reach the client a second time, or from a private log not at all. A killed worker's never do, so its silence ends
 * the wait. Rejects when the worker is too far behind.
 */
async function awaitWriter(log: ReplayLog, { worker, serial }: Position): Promise<void> {
  if (serial === 0) return;
  const startedAt = performance.now();
  let movedAt = startedAt;
  for (let appended = 0; ; await sleep(WRITER_CHECK_INTERVAL_MS)) {
    const askedAt = performance.now();
    const latest = await log.lastSerialOf(worker);
    if (latest >= serial) return;
    if (latest > appended) [appended, movedAt] = [latest, performance.now()];
    if (askedAt - movedAt > WRITER_SILENCE_MS) return;
    if (askedAt - startedAt > LONGEST_WRITER_WAIT_MS) throw new Error("The old worker is still logging its events");
  }
}
