import { execFileSync } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";

/**
 * Starts to count the CPU time of the processes in each role. The function that it returns reads the microseconds,
 * user and system, used since: NaN for a role with no process.
 */
export function meterCpu<Role extends string>(roles: Record<Role, number[]>): () => Record<Role, number> {
  const read = (pids: number[]) => (pids.length > 0 ? pids.reduce((sum, pid) => sum + cpuUs(pid), 0) : NaN);
  const meters = Object.entries<number[]>(roles).map(([role, pids]) => ({ role, pids, before: read(pids) }));
  return () =>
    Object.fromEntries(meters.map(({ role, pids, before }) => [role, read(pids) - before])) as Record<Role, number>;
}

/** The CPU time of a process with all its threads, since it started. NaN once it has ended. */
function cpuUs(pid: number): number {
  if (!isAlive(pid)) return NaN;
  if (process.platform !== "linux") {
    const time = execFileSync("ps", ["-o", "time=", "-p", String(pid)], { encoding: "utf8" });
    return time.split(":").reduce((seconds, part) => seconds * 60 + Number(part), 0) * 1e6;
  }
  // Unlike stat, which counts ticks of 10 ms, schedstat counts nanoseconds.
  return readdirSync(`/proc/${pid}/task`).reduce((sum, thread) => sum + threadNs(pid, thread), 0) / 1000;
}

function isAlive(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch {
    return false;
  }
}

function threadNs(pid: number, thread: string): number {
  try {
    return parseInt(readFileSync(`/proc/${pid}/task/${thread}/schedstat`, "latin1"));
  } catch {
    // The thread ended after it was listed.
    return 0;
  }
}

export function childrenOf(pid: number): number[] {
  return execFileSync("pgrep", ["-P", String(pid)], { encoding: "utf8" })
    .trim()
    .split("\n")
    .map(Number);
}
