import type { EventEmitter } from "node:events";
import type { Socket } from "socket.io";
import type { WarrenError } from "../base/errors";
import { Warnings } from "../base/warnings";
import { BindingTable } from "../cluster/binding-table";
import { ClusterView } from "../cluster/cluster-view";
import { handleCommand } from "../cluster/commands";
import { Emitters } from "../cluster/emitters";
import { Announcer } from "../cluster/interest/announcer";
import { LocalInterest } from "../cluster/interest/local-interest";
import { SharedKeys } from "../cluster/interest/shared-keys";
import { LogFaults } from "../cluster/log-faults";
import { Requests } from "../cluster/requests";
import { Traffic } from "../cluster/traffic";
import { Consumer } from "../consume/consumer";
import { Dispatcher } from "../consume/dispatcher";
import { LogFollower } from "../consume/log-follower";
import { RecentJoins } from "../consume/recent-joins";
import { GapReporter } from "../delivery/gap-reporter";
import type { LocalNamespace } from "../delivery/local-namespace";
import { createCounters } from "../delivery/metrics";
import { WriteScheduler } from "../delivery/write-scheduler";
import type { AdapterSettings } from "../options/adapter";
import { newSenderId } from "../protocol/batch";
import type { GapReason } from "../protocol/gap";
import type { WorkerReport } from "../protocol/heartbeat";
import type { Notice } from "../protocol/notice";
import { Producer } from "../publish/producer";
import { ReplayLog } from "../recovery/replay-log";
import { tagOfWorker } from "../routing/topics";
import type { Status } from "../transport/status";

/** What the parts tell, and ask, the node that owns them. None of it is called before they are all built. */
export interface Owner {
  events: Pick<EventEmitter<{ gap: [{ reason: GapReason }]; dropped: [WarrenError] }>, "emit">;
  status(part: "send" | "receive", status: Status): void;
  report(): WorkerReport;
  epochChanged(partition: number): void;
  takenOver(socket: Socket, generation: number): void;
}

export type WorkerParts = ReturnType<typeof buildWorkerParts>;

/** Builds a worker's parts and connects them. They start connecting at once. */
export function buildWorkerParts(settings: AdapterSettings, owner: Owner) {
  const { cell, router, logger, unbindDelayMs } = settings;
  const id = newSenderId();
  const log = ReplayLog.open(settings, id);
  const namespaces = new Map<string, LocalNamespace>();
  const counters = createCounters(settings.registry);
  const warnings = new Warnings(logger, owner.events);
  const gaps = new GapReporter({
    namespaces,
    counters,
    logger,
    warnings,
    reported: (reason) => owner.events.emit("gap", { reason }),
  });
  const sender = settings.broker.openSender(`${settings.exchange} worker ${id}`, (now) => owner.status("send", now));
  const shared = { id, tag: tagOfWorker(id), cell, router, log, namespaces, counters, warnings, gaps, sender };
  // Federation has no one order of messages, and its links come and go, so cells go by keys alone.
  const announces = cell === "";

  // Sending.
  const view = new ClusterView({
    ...shared,
    followsTopics: announces && settings.narrow,
    deaf: (reason): void => consumer.inbox.rebuild(reason),
    worker: {
      report: () => owner.report(),
      lastChange: (): number | undefined => (announces ? interest.change : undefined),
      isIdle: (): boolean => dispatcher.idle,
      answer: (question): void => announcer?.answer(question),
    },
  });
  const faults = log && new LogFaults({ ...shared, log, view, name: () => owner.report().name, marksForOthers: true });
  const emitters: Emitters | undefined =
    log &&
    new Emitters({
      ...shared,
      log,
      view,
      flushed: () => producer.outbox.flushed(),
      lost: (logs) => {
        faults!.note({ logs });
        follower!.report("sender-lost", logs);
      },
    });
  const producer: Producer = new Producer(settings, {
    ...shared,
    view,
    faults,
    emitters,
    role: "worker",
    totalOrder: true,
    lostTrack: (): void => requests.abandonOpen(),
  });
  const requests = new Requests({
    id,
    cell,
    view,
    producer,
    afterCatchUps: (task) => producer.outbox.betweenBatches(task),
  });

  // Delivering.
  const scheduler = new WriteScheduler(settings, counters, warnings);
  const traffic = new Traffic(router);
  const dispatcher = new Dispatcher({
    ...shared,
    scheduler,
    traffic,
    handleCommand: (record, from): void => handleCommand(commandParts, record, from),
    epochChanged: () => owner.epochChanged(0),
  });
  const follower: LogFollower | undefined =
    log && new LogFollower({ ...shared, log, dispatcher, epochChanged: (partition) => owner.epochChanged(partition) });

  // Saying what to receive.
  const bindings = new BindingTable(unbindDelayMs, {
    wanted: (key, wanted): void => {
      if (wanted) follower?.follow(key, interest.latestChange);
      else follower?.unfollow(key);
    },
    changed: (_key, bound) => {
      (bound ? counters.binds : counters.unbinds).inc();
      view.heartbeat.changed();
    },
  });
  const announcer = !announces
    ? undefined
    : new Announcer({
        ...shared,
        bindings,
        interest: (): LocalInterest => interest,
        countWorkers: () => view.membership.size,
        sent: (kind) => counters.announcements.inc({ kind }),
      });
  const sharedKeys = new SharedKeys(id, view, (): void => interest.refine());
  const interest = new LocalInterest({
    ...shared,
    bindings,
    unbindDelayMs,
    isShared: (key) => announces && sharedKeys.has(key),
    watch: (...join) => follower?.watch(...join),
    changed: () => announcer?.changed(),
  });

  // Receiving.
  const joins = announcer && new RecentJoins();
  const parts = {
    ...shared,
    view,
    producer,
    requests,
    scheduler,
    traffic,
    dispatcher,
    follower,
    faults,
    emitters,
    bindings,
    announcer,
    interest,
    joins,
  };
  const notices = faults && {
    hear: (notice: Notice): void => {
      faults.hear(notice);
      emitters!.hear(notice);
    },
  };
  const consumer: Consumer = new Consumer(settings, {
    ...parts,
    notices,
    status: (status) => owner.status("receive", status),
  });
  const commandParts = {
    ...parts,
    takenOver: (socket: Socket, generation: number) => owner.takenOver(socket, generation),
  };
  view.on("tick", () => {
    traffic.roll();
    interest.tick();
    if (view.isConnected) joins?.expire(interest.change);
  });
  return { ...parts, consumer };
}
