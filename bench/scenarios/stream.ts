import { Cluster } from "../harness/cluster";
import { profile } from "../harness/profile";
import type { Scenario } from "../harness/run";
import { checkedStep, type Load } from "../harness/step";
import { crowds } from "../load/population";

const SIZES = [
  { bytes: 250, name: "250 B" },
  { bytes: 3000, name: "3 KB" },
];
const LARGE = { bytes: 30_000, every: 50 };

export const stream: Scenario = {
  name: "stream",
  summary: "JSON that is already serialised, to 10 and to 500 sockets, beside parsing and emitting it",

  async measure(run) {
    // Both rates are ones that stock Socket.IO holds on one core.
    const rooms = run.sized(
      [
        { sockets: 10, rate: 1000 },
        { sockets: 500, rate: 50 },
      ],
      [{ sockets: 10, rate: 200 }],
    );
    const { audiences, members } = crowds(...rooms.map(({ sockets }) => sockets));
    const feeds = rooms.flatMap(({ sockets, rate }, index) =>
      SIZES.map(({ bytes, name }) => {
        const load: Load = {
          audiences: [audiences[index]!],
          content: { kind: "json", bytes, large: LARGE },
          rate: run.options.rate ?? rate,
          seconds: run.seconds,
        };
        return { id: `${bytes}-to-${sockets}`, label: `${name} to ${sockets} sockets, ${load.rate}/s`, load };
      }),
    );
    const clusters = run.contenders("stock", "warren", "warren-200ms").map((id) => new Cluster(run, id));
    const columns = Object.fromEntries(clusters.map(({ contender, label }) => [contender, label]));
    const costs = run.table({
      id: "stream",
      title: "Worker CPU µs for a delivery of serialised JSON",
      columns,
      chart: { columns: Object.keys(columns), unit: "worker CPU µs for a delivery" },
    });
    const latencies = run.table({ id: "stream-latency", title: "p99 latency in ms", columns });

    for (const cluster of clusters) {
      run.progress(`${cluster.label}: connecting and warming up`);
      await cluster.open({ workers: 1, publishers: 1 });
      await cluster.connect(members);
      await checkedStep(cluster, feeds[1]!.load);
    }
    for (const cluster of run.turns(clusters)) {
      run.progress(cluster.label);
      for (const { id, label, load } of feeds) {
        const { cpuUs, delivered, p99Ms } = await checkedStep(cluster, load);
        costs.add(id, label, { [cluster.contender]: cpuUs.workers / delivered });
        latencies.add(id, label, { [cluster.contender]: p99Ms });
      }
    }
    for (const cluster of clusters) {
      for (const { id, load } of feeds) await profile(cluster, id, () => checkedStep(cluster, load));
    }

    for (const [contender, intervalMs] of Object.entries({ warren: 0, "warren-200ms": 200 })) {
      for (const { id, label } of feeds) {
        const ratio = costs.median(id, contender) / costs.median(id, "stock");
        run.target(`CPU ÷ stock Socket.IO's: ${label}, flushIntervalMs ${intervalMs}`, ratio, "≤", 0.33);
      }
    }
  },
};
