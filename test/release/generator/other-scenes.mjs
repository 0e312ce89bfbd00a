// What the release leaves on disk, and in clients' paths.
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";

/** Its keys are not where a fresh start would put them, because it has grown from two workers to three. */
export function placement({ release, load, defer }) {
  const folder = load("src/stack/folder").temporaryFolder("placement");
  defer(folder.remove);
  const file = join(folder.path, "placement.json");
  for (const pool of ["b=127.0.0.1:3002,c=127.0.0.1:3003", "a=127.0.0.1:3001,b=127.0.0.1:3002,c=127.0.0.1:3003"]) {
    const args = [join(release, "dist/src/cli/main.js"), "nginx", "--affinity", pool, "--placement", file];
    execFileSync(process.execPath, args, { stdio: "pipe" });
  }
  return JSON.parse(readFileSync(file, "utf8"));
}

export function routingKeys({ library }) {
  const tenants = ["acme", "globex", "42", "café", "🐇", "a-tenant-whose-name-is-longer-than-twenty-four-bytes"];
  return tenants.map((tenant) => ({ tenant, key: library.routingKey(tenant), path: library.affinityPath(tenant) }));
}
