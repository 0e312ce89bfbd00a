// Builds a pinned release from git history, and prints its folder: `node scripts/build-release.mjs [commit]`.
// Tests and benchmarks run it beside today's code. It is quick when the build is there already.
import { execFileSync, spawnSync } from "node:child_process";
import {
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

/** The latest, which is the default, comes first. */
const RELEASES = ["ac4ec0d1271da7d1ece8f83af2495b9d5876fc2e", "35e4de5a89b4e5820c689f3d3d655e7f60ec837e"];
const BUILD_TOOLS = ["typescript", "@types/node"];

const clone = fileURLToPath(new URL("..", import.meta.url));
const run = (cwd, command, ...args) => execFileSync(command, args, { cwd, stdio: ["ignore", 2, 2] });

try {
  const wanted = process.argv[2] ?? "";
  const commit = RELEASES.find((each) => each.startsWith(wanted));
  if (!commit) throw new Error(`${wanted} is none of ${RELEASES.map((each) => each.slice(0, 7)).join(" and ")}`);
  // Inside the clone, the release finds today's Socket.IO. Inside node_modules, tsc would write no declarations for it.
  const cache = join(clone, "dist", ".releases");
  const folder = join(cache, commit);
  if (!existsSync(folder)) build(commit, cache, folder);
  console.log(folder);
} catch (error) {
  console.error(`Cannot build the release: ${error.message}`);
  process.exit(1);
}

/** The folder appears in one step, so that neither an interruption nor a second build leaves half of it. */
function build(commit, cache, folder) {
  if (spawnSync("git", ["cat-file", "-e", `${commit}^{commit}`], { cwd: clone }).status !== 0) {
    throw new Error(`git does not find the commit ${commit}. In a shallow clone, run: git fetch --unshallow`);
  }
  mkdirSync(cache, { recursive: true });
  const draft = mkdtempSync(join(cache, "draft-"));
  try {
    const archive = join(draft, "release.tar");
    run(clone, "git", "archive", "--output", archive, commit);
    run(draft, "tar", "-xf", archive);
    rmSync(archive);
    installPackages(draft);
    // Its types were checked when it was released, and its benchmark's packages are not installed.
    run(draft, process.execPath, "node_modules/typescript/bin/tsc", "--noCheck");
    renameSync(draft, folder);
  } catch (error) {
    if (!existsSync(folder)) throw error;
  } finally {
    rmSync(draft, { recursive: true, force: true });
  }
}

/**
 * Gives the release the packages that it imports, at the versions in its own lock file, since today's may differ.
 * Socket.IO stays today's: an application has one, whichever releases of Warren it runs.
 */
function installPackages(draft) {
  const path = join(draft, "package.json");
  const { dependencies, devDependencies, peerDependencies, ...manifest } = JSON.parse(readFileSync(path, "utf8"));
  const source = ["adapters", "src"]
    .flatMap((top) => readdirSync(join(draft, top), { recursive: true }).map((name) => join(draft, top, name)))
    .filter((file) => file.endsWith(".ts"))
    .map((file) => readFileSync(file, "utf8"))
    .join("\n");
  const isNeeded = ([name]) =>
    BUILD_TOOLS.includes(name) || (source.includes(`from "${name}"`) && !(name in peerDependencies));
  const needed = { ...dependencies, ...Object.fromEntries(Object.entries(devDependencies).filter(isNeeded)) };
  // Without `scripts`, npm does not run the release's own build, which would need all of its tools.
  writeFileSync(path, JSON.stringify({ ...manifest, scripts: {}, dependencies: needed }, null, 2));
  run(draft, "npm", "install", "--prefer-offline", "--no-audit", "--no-fund", "--silent");
}
