import { extended } from "../base/collections";
import type { Watch } from "../cluster/interest/local-interest";
import type { GapReporter } from "../delivery/gap-reporter";
import type { Frontier } from "../protocol/checkpoint";
import type { GapReason } from "../protocol/gap";
import type { Log } from "../protocol/log-entry";
import { hasMarks, type Placement } from "../protocol/log-header";
import type { WireRecord } from "../protocol/record";
import { EVERYONE, type Key } from "../routing/keys";
import { idLogOf, idLogsIn, partitionOf, type SharedLog } from "../routing/partitions";
import { looksLikeSocketId, type Router } from "../routing/router";
import type { Dispatcher } from "./dispatcher";
import type { Inbound } from "./inbound";
import { LogWatch } from "./log-watch";
import { PartitionMerger } from "./partition-merger";
import { PartitionProgress } from "./partition-progress";
import { DETECTION_MS, Sequencer } from "./sequencer";

export interface FollowerParts {
  id: string;
  log: Pick<Log, "partitions">;
  dispatcher: Pick<Dispatcher, "push" | "idle" | "epoch" | "position" | "lastOf">;
  router: Pick<Router, "logsToRead">;
  gaps: Pick<GapReporter, "to" | "toAll" | "toRoomsWhere">;
  /** Only for Redis Cluster. On a single Redis the dispatcher knows. */
  epochChanged(partition: number): void;
}

/** How far this worker has delivered other processes' records. */
export interface Progress {
  epochOf(partition: number): number;
  positionOf(partition: number): number;
  frontier(): Frontier;
}

/** A worker's following of the replay log: a sequencer and a watch for each partition, and a merger if there are several. */
export class LogFollower {
  readonly progress: Progress;
  readonly #sequencers: Sequencer[] = [];
  readonly #watches: LogWatch[] = [];
  readonly #merger: PartitionMerger | undefined;
  readonly #merged: PartitionProgress | undefined;

  constructor(private readonly parts: FollowerParts) {
    const { log, dispatcher, gaps } = parts;
    const partitions = log.partitions.length;
    if (partitions > 1) {
      this.#merged = new PartitionProgress({ ...parts, partitions, lastOf: (sender) => dispatcher.lastOf(sender) });
      this.#merger = new PartitionMerger({
        ...parts,
        logs: log.partitions,
        sequencers: this.#sequencers,
        progress: this.#merged,
        lost: this.#lost,
        overflowed: () => gaps.toAll("log-incomplete"),
      });
    }
    this.progress = this.#merged ?? {
      epochOf: () => dispatcher.epoch,
      positionOf: () => dispatcher.position,
      frontier: () => ({ positions: [dispatcher.position] }),
    };
    log.partitions.forEach((store, partition) => {
      const watch = new LogWatch({
        log: store,
        reached: () => ({ epoch: this.progress.epochOf(partition), position: this.progress.positionOf(partition) }),
        pause: (logs, reply) => {
          sequencer.pause(logs, reply);
          this.#merger?.pause(partition, reply);
        },
      });
      const sequencer = new Sequencer(
        { end: () => watch.end(), read: (...call) => store.read(...call) },
        this.#merger?.downstreamOf(partition) ?? dispatcher,
        (logs) => this.report("log-incomplete", logs, partition),
        idLogsIn(partition, partitions),
      );
      this.#watches.push(watch);
      this.#sequencers.push(sequencer);
    });
  }

  /** A batch that was logged in another form of Redis, during a move from one to the other, counts as unlogged. */
  accept(inbound: Inbound, placement: Placement): void {
    if (this.#merger) return this.#merger.accept(inbound, hasMarks(placement) ? placement : undefined);
    if (placement === "failed")
      return this.#sequencers[0]!.accept(extended(inbound, { overtaken: this.#lost }), undefined);
    this.#sequencers[0]!.accept(inbound, hasMarks(placement) ? undefined : placement);
  }

  /** The key's first room has been joined. */
  follow(key: Key, change: number): void {
    this.#sequencers[this.#partitionOf(key)]!.follow(key);
    this.watch(key, change);
  }

  unfollow(key: Key): void {
    this.#sequencers[this.#partitionOf(key)]!.unfollow(key);
    this.#watches[this.#partitionOf(key)]!.remove(key);
  }

  /** Tells Redis of a topic that `change` announces: a whole key, or the one for `room`. */
  watch(key: Key, change: number, room?: string, isWhole = false): Watch {
    const log = room !== undefined && looksLikeSocketId(room) ? idLogOf(room) : key;
    if (key === EVERYONE && (isWhole || log === key)) for (const watch of this.#watches) watch.add(key, change);
    return this.#watches[this.#partitionOf(log)]!.add(log, change);
  }

  /** Resolves, with the position of the partition's last record, once all up to there has been dispatched. */
  async catchUp(partition: number): Promise<number> {
    const end = await this.#sequencers[partition]!.catchUp();
    await this.#merged?.whenDispatched();
    return end;
  }

  /** Learns where each partition stands. Never rejects. */
  start(): Promise<unknown> {
    return Promise.allSettled(this.#sequencers.map((_, partition) => this.catchUp(partition)));
  }

  /** Takes what the broker lost from the log. Where that cannot be done, sockets are told. */
  async heal(reason: GapReason, noticedAt: number): Promise<void> {
    const heal = async (sequencer: Sequencer, partition: number): Promise<void> => {
      const store = this.parts.log.partitions[partition]!;
      const isHealed = await sequencer.heal(noticedAt);
      const holes =
        isHealed && (await store.recentHoles(performance.now() - noticedAt + DETECTION_MS).catch(() => false as const));
      await this.#merged?.whenDispatched();
      this.report(reason, holes || [EVERYONE], partition);
    };
    await Promise.all(this.#sequencers.map(heal));
  }

  /** Tells the sockets that read any of these logs. The empty key's is that of `partition`, or else of all. */
  report(reason: GapReason, logs: readonly SharedLog[], partition?: number): void {
    const { gaps, router } = this.parts;
    const lost = new Set(logs);
    if (lost.size === 0) return;
    if (lost.has(EVERYONE) && (partition === undefined || !this.#merger)) return gaps.toAll(reason);
    const isLost = (log: SharedLog): boolean =>
      lost.has(log) || (lost.has(EVERYONE) && this.#partitionOf(log) === partition);
    gaps.toRoomsWhere(reason, (room, isSocket) => router.logsToRead(room, isSocket).some(isLost));
  }

  close(): void {
    for (const sequencer of this.#sequencers) sequencer.close();
    this.#merger?.close();
  }

  readonly #lost = (record: WireRecord): void => this.parts.gaps.to("log-incomplete", record);

  #partitionOf(log: SharedLog): number {
    return partitionOf(log, this.#sequencers.length);
  }
}
