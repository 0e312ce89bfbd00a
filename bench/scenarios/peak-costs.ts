// Where the CPU goes at the highest rate that a contender holds. With the machine full, that is what limits the rate.
import { availableParallelism } from "node:os";
import type { Cluster } from "../harness/cluster";
import type { Run } from "../harness/run";
import { cpuPerEvent, type Step } from "../harness/step";
import { CPU_COLUMNS } from "./chat";

/** Opens the table. The function that it returns adds a step at the highest rate, under a named `mix` of load if any. */
export function peakCosts(run: Run): (cluster: Cluster, step: Step, mix?: string) => void {
  const table = run.table({
    id: `${run.name}-peak`,
    title: "CPU for an event at the highest rate held",
    columns: { ...CPU_COLUMNS, clients: "load client µs", all: "in all µs", busyPercent: "% of the machine" },
  });
  return ({ contender, label }, step, mix) => {
    const costs = cpuPerEvent(step);
    // A role without a process has NaN.
    const all = Object.values(costs).reduce((sum, us) => sum + (us || 0), 0);
    const busyPercent = (100 * all * step.events) / (step.seconds * 1e6 * availableParallelism());
    const suffix = mix ? `, ${mix}` : "";
    table.add(contender + suffix, label + suffix, { ...costs, all, busyPercent });
  };
}
