import { extended } from "../base/collections";
import type { ClusterView } from "../cluster/cluster-view";
import { Peer, union, type Peers } from "../cluster/interest/topic-index";
import type { LogFaults } from "../cluster/log-faults";
import { EntryEncoder, type Addressee, type Appended, type Log, type LogName } from "../protocol/log-entry";
import { isTransient } from "../protocol/record";
import { EVERYONE, KEY_COUNT } from "../routing/keys";
import { partitionOf, type SharedLog } from "../routing/partitions";
import type { Address, Logging, PartitionEnd, PendingBatch, Route } from "./batcher";

export interface AppenderParts {
  id: string;
  log: Pick<Log, "settled"> & { partitions: readonly Pick<Log["partitions"][number], "append">[] };
  faults: Pick<LogFaults, "unlogged" | "loggedApart" | "isApart">;
  view: Pick<ClusterView, "table" | "followsTopics">;
  /** Whether a record that could not be logged still reaches some socket, and so leaves a hole. */
  deliversUnlogged: boolean;
}

/** What one append has for one partition. */
interface PendingAppend {
  readonly entries: Map<LogName, EntryEncoder>;
  readonly addressees: Map<string, Addressee> | undefined;
}

const NOT_LOGGED: Logging = { logs: [], partitions: 0 };

/** Appends a sender's batches to the replay log, in one call for each partition that they have records for. */
export class LogAppender {
  readonly #count: number;
  readonly #ends: (PartitionEnd | undefined)[];
  /** For a record that is in one shared log, so that it costs no object. */
  readonly #alone = new Map<SharedLog, Logging>();

  constructor(private readonly parts: AppenderParts) {
    this.#count = parts.log.partitions.length;
    this.#ends = new Array<undefined>(this.#count).fill(undefined);
  }

  get isPartitioned(): boolean {
    return this.#count > 1;
  }

  loggingOf(record: Buffer, route: Route, address: Address | undefined): Logging {
    if (isTransient(record) || "worker" in route) return NOT_LOGGED;
    if ("privateLog" in route) return { logs: [route.privateLog], partitions: 1 << route.partition };
    const logs = address?.id?.logs ?? route;
    if (logs.length > 1) return { logs, partitions: logs.reduce((bits, log) => bits | this.#partitionsOf(log), 0) };
    let logging = this.#alone.get(logs[0]!);
    if (!logging) this.#alone.set(logs[0]!, (logging = { logs, partitions: this.#partitionsOf(logs[0]!) }));
    return logging;
  }

  /**
   * Appends consecutive batches, and notes in each where it stands and what failed. Never rejects. Resolves with whether
   * a sender that goes by keys alone has written lately, if Redis has said.
   */
  async append(batches: PendingBatch[]): Promise<boolean | undefined> {
    const { log, view, faults, deliversUnlogged } = this.parts;
    const sequence = batches[0]!.sequence;
    const count = batches.reduce((sum, { records }) => sum + records.length, 0);
    const lastSequence = sequence + count - 1;
    // A worker that leaves during the append must stay the one receiver that the batches name.
    const peers = view.followsTopics ? new Map(view.table.peers) : undefined;
    const appends = this.#byPartition(batches, peers);
    if (appends.size === 0) return undefined;
    const all = [...appends.keys()].reduce((bits, partition) => bits | (1 << partition), 0);
    const needsKeyHeads = batches.some(({ isAddressed }) => !isAddressed);
    const answers = await Promise.all(
      Array.from(appends, ([partition, pending]) => {
        const siblings = all & ~(1 << partition);
        const append = extended(pending, { count, lastSequence, siblings, needsKeyHeads });
        return log.partitions[partition]!.append(append).catch(() => undefined);
      }),
    );
    log.settled(lastSequence);

    let failedIn = 0;
    let hasKeyedWriter: boolean | undefined;
    [...appends].forEach(([partition, { entries }], i) => {
      const appended = answers[i];
      if (faults.isApart) faults.loggedApart(entries.keys());
      if (!appended) {
        failedIn |= 1 << partition;
        return deliversUnlogged ? faults.unlogged(entries.keys(), partition) : undefined;
      }
      const { epoch, position, heads } = appended;
      const keyHeads = needsKeyHeads ? keyHeadsOf(appended) : undefined;
      this.#ends[partition] = { epoch, position, sequence, count, heads, keyHeads };
      hasKeyedWriter ||= appended.hasKeyedWriter;
      if (peers && appended.ahead.size > 0) addReceivers(batches, appended.ahead, peers, view.table.peers);
    });
    for (const batch of batches) {
      const own = batch.partitions.reduce((bits, partitions) => bits | partitions, 0);
      if (own > 0) [batch.ends, batch.failedIn] = [[...this.#ends], own & failedIn];
    }
    return hasKeyedWriter;
  }

  /** Reports the holes of a batch that is given up before its append, though this worker's own sockets have had it. */
  skip({ logs, partitions }: Pick<PendingBatch, "logs" | "partitions">): void {
    logs.forEach((names, i) => {
      const isPrivate = typeof names[0] === "string";
      if (names.length > 0) this.parts.faults.unlogged(names, isPrivate ? Math.log2(partitions[i]!) : undefined);
    });
  }

  #partitionsOf(log: SharedLog): number {
    return log === EVERYONE ? (1 << this.#count) - 1 : 1 << partitionOf(log, this.#count);
  }

  #byPartition(batches: PendingBatch[], peers: ReadonlyMap<string, Peer> | undefined): Map<number, PendingAppend> {
    const appends = new Map<number, PendingAppend>();
    const { sequence } = batches[0]!;
    const add = (partition: number, name: LogName, index: number, record: Buffer, receivers: Peers): void => {
      let pending = appends.get(partition);
      if (!pending)
        appends.set(partition, (pending = { entries: new Map(), addressees: peers && addresseesOf(peers) }));
      let entry = pending.entries.get(name);
      if (!entry) pending.entries.set(name, (entry = new EntryEncoder(this.parts.id, sequence)));
      entry.add(index, record);
      for (const { id } of receivers) {
        const addressee = pending.addressees?.get(id);
        if (addressee) addressee.lastIndex = index;
      }
    };
    for (const { records, logs, partitions, receivers, sequence: first } of batches) {
      records.forEach((record, i) => {
        const index = first - sequence + i;
        for (const name of logs[i]!) {
          if (typeof name === "string") add(Math.log2(partitions[i]!), name, index, record, receivers[i]!);
          else if (name !== EVERYONE) add(partitionOf(name, this.#count), name, index, record, receivers[i]!);
          else
            for (let partition = 0; partition < this.#count; partition++)
              add(partition, name, index, record, receivers[i]!);
        }
      });
    }
    return appends;
  }
}

function addresseesOf(peers: ReadonlyMap<string, Peer>): Map<string, Addressee> {
  const addressees = new Map<string, Addressee>();
  for (const { id, applied } of peers.values()) addressees.set(id, { applied, lastIndex: -1 });
  return addressees;
}

const keyHeadsOf = (appended: Appended): Float64Array =>
  new Float64Array(KEY_COUNT).map((_, key) => appended.headBefore(key));

/** Redis has counted these workers among the receivers of all that went into those logs. */
function addReceivers(
  batches: PendingBatch[],
  ahead: Map<SharedLog, string[]>,
  peers: Map<string, Peer>,
  knownByNow: ReadonlyMap<string, Peer>,
): void {
  const peerOf = (id: string): Peer => peers.get(id) ?? peers.set(id, knownByNow.get(id) ?? new Peer(id)).get(id)!;
  const byLog = new Map<LogName, Peers>(Array.from(ahead, ([log, ids]) => [log, ids.map(peerOf)]));
  for (const { logs, receivers } of batches) {
    logs.forEach((names, i) => {
      for (const name of names) if (byLog.has(name)) receivers[i] = union(receivers[i]!, byLog.get(name)!);
    });
  }
}
