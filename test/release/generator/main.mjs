// Writes ../samples/<commit> with what the latest release's own code stores: `node test/release/generator/main.mjs`.
// Run it only for a new release. A test that fails on a sample has found a change that loses users' data.
import { execFileSync } from "node:child_process";
import { mkdirSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { basename, dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { format, resolveConfig } from "prettier";
import { shownInDocs } from "../names/documented.mjs";
import * as otherScenes from "./other-scenes.mjs";
import * as redisScenes from "./redis-scenes.mjs";
import { onStage } from "./stage.mjs";

const pathOf = (relative) => fileURLToPath(new URL(relative, import.meta.url));
const outputOf = (script, ...args) => execFileSync(process.execPath, [pathOf(script), ...args], { encoding: "utf8" });

const release = outputOf("../../../scripts/build-release.mjs").trim();
const stack = createRequire(import.meta.url)(join(release, "dist/src/stack"));
const services = await Promise.all([
  stack.startRabbitMq(),
  stack.startRedis(),
  stack.startRedisCluster({ replicas: false }),
]);
const [{ url }, single, cluster] = services;

try {
  for (const [form, { url: redisUrl }] of Object.entries({ single, cluster })) {
    for (const [name, scene] of Object.entries(redisScenes))
      await save(`${form}/${name}`, await onStage({ release, url, redisUrl }, scene));
  }
  for (const [name, scene] of Object.entries(otherScenes))
    await save(name, await onStage({ release, url, redisUrl: single.url }, scene));
  await save("names", shownInDocs(release, JSON.parse(outputOf("../names/main.mjs", release, url, single.url))));
} finally {
  await Promise.all(services.map((service) => service.stop()));
}

async function save(name, sample) {
  const file = name.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`);
  const filepath = pathOf(`../samples/${basename(release).slice(0, 7)}/${file}.json`);
  mkdirSync(dirname(filepath), { recursive: true });
  writeFileSync(
    filepath,
    await format(JSON.stringify(sample, null, 2), { ...(await resolveConfig(filepath)), filepath }),
  );
  console.log(filepath);
}
