import { setTimeout } from "node:timers/promises";
import type { Cluster } from "./cluster";

/** Longer than a stock client's longest backoff, which is 5 s and half as much again. */
const RECONNECT_PATIENCE_MS = 30_000;
/** NGINX passes over a worker for up to this long after it failed. */
const NGINX_DISTRUST_MS = 3000;

/** Waits until the stock clients are all back, and fails the run if some stay away. */
export async function awaitReturn(cluster: Cluster, sockets: number) {
  const census = await cluster.clients.call.census(RECONNECT_PATIENCE_MS);
  if (census.connected < sockets)
    cluster.run.fail(`${cluster.label}: ${sockets - census.connected} clients never came back`);
  return census;
}

/** Replaces every worker, each once NGINX uses the one before again and all clients are back. */
export async function replaceWorkersInTurn(cluster: Cluster, how: "drain" | "kill", sockets: number): Promise<void> {
  for (const index of cluster.workers.keys()) {
    if (index > 0) await Promise.all([awaitReturn(cluster, sockets), setTimeout(NGINX_DISTRUST_MS)]);
    cluster.run.progress(`${cluster.label}: ${how === "drain" ? "restarting" : "killing"} worker ${index + 1}`);
    await cluster.replaceWorker(index, how);
  }
}
