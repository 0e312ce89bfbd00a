import { readFileSync } from "node:fs";
import { availableParallelism, cpus, totalmem, type } from "node:os";
import { join } from "node:path";
import { PACKAGE_ROOT } from "../../src/package-root";
import { medianOf, type TableData } from "./table";

export interface Target {
  what: string;
  measured: number;
  bound: "≤" | "≥";
  limit: number;
}

export interface Findings {
  tables: TableData[];
  targets: Target[];
  failures: string[];
}

/** What a scenario's JSON file holds. */
export interface Result extends Findings {
  format: 1;
  scenario: string;
  command: string;
  date: string;
  seconds: number;
  hardware: string;
  versions: Record<string, string>;
}

const PACKAGES = ["socket.io", "@socket.io/redis-adapter", "@socket.io/redis-streams-adapter"];

export function isMet({ measured, bound, limit }: Target): boolean {
  return bound === "≤" ? measured <= limit : measured >= limit;
}

/** The median in one cell of whichever result has the table. NaN when it was not measured. */
export function cellOf(results: Result[], table: string, row: string, column: string): number {
  const found = results.flatMap(({ tables }) => tables).find(({ id }) => id === table);
  return medianOf(found, row, column);
}

export function describeHardware(): string {
  const memoryGiB = Math.round(totalmem() / 2 ** 30);
  return `${availableParallelism()} cores of ${cpus()[0]?.model.trim()}, ${memoryGiB} GiB, ${type()}`;
}

export function packageVersions(): Record<string, string> {
  const versionOf = (name: string) => {
    const manifest = readFileSync(join(PACKAGE_ROOT, "node_modules", name, "package.json"), "utf8");
    return (JSON.parse(manifest) as { version: string }).version;
  };
  return { node: process.versions.node, ...Object.fromEntries(PACKAGES.map((name) => [name, versionOf(name)])) };
}
