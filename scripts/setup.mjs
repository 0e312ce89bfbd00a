// Makes a clone ready to run: npm packages, the build and, with the argument `services` or `tests`, what those need
// from the system's package manager. It is quick and silent when there is nothing to do.
import { spawnSync } from "node:child_process";
import { existsSync, lstatSync, readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";

process.chdir(fileURLToPath(new URL("..", import.meta.url)));

if (packagesAreStale()) {
  console.error("Installing npm packages");
  run("npm", ["ci", "--include=dev", "--no-audit", "--no-fund"]);
}
run(process.execPath, ["node_modules/typescript/bin/tsc"]);
if (process.argv[2]) await installSystemPackages(process.argv[2]);

async function installSystemPackages(purpose) {
  const { ensureInstalled, SERVICES } = await import("../dist/src/stack/system-packages.js");
  const { TEST_TOOLS } = await import("./test-tools.mjs");
  try {
    await ensureInstalled(purpose === "tests" ? [...SERVICES, ...TEST_TOOLS] : SERVICES);
  } catch (error) {
    console.error(error.message);
    process.exit(1);
  }
}

function packagesAreStale() {
  // A linked node_modules is someone else's to keep up to date.
  if (lstatSync("node_modules", { throwIfNoEntry: false })?.isSymbolicLink()) return false;
  if (!existsSync("node_modules/.package-lock.json")) return true;
  const installed = packagesOf("node_modules/.package-lock.json");
  return Object.entries(packagesOf("package-lock.json")).some(
    ([path, { version, optional }]) => path !== "" && !optional && installed[path]?.version !== version,
  );
}

function packagesOf(lockFile) {
  return JSON.parse(readFileSync(lockFile, "utf8")).packages;
}

function run(command, args) {
  const { status, error } = spawnSync(command, args, { stdio: ["inherit", process.stderr, "inherit"] });
  if (error) console.error(`Cannot run ${command}: ${error.message}`);
  if (status !== 0) process.exit(status ?? 1);
}
