import { spawnSync } from "node:child_process";
import { join } from "node:path";
import { PACKAGE_ROOT } from "../../src/package-root";
import { freePort, startProgram } from "../../src/stack";
import { until } from "../support/wait";
import { afterTest, clusterEnv, connected, openClient, publisherOf } from "../support/worker";

test("the NestJS example compiles, serves two paths in each of two processes, and leaves cleanly", async () => {
  const tsc = [join(PACKAGE_ROOT, "node_modules/typescript/bin/tsc"), "-p", join(PACKAGE_ROOT, "examples/nestjs")];
  expect(spawnSync(process.execPath, tsc, { encoding: "utf8" })).toMatchObject({ stdout: "", status: 0 });

  const env = clusterEnv();
  async function start() {
    const port = await freePort();
    const script = join(PACKAGE_ROOT, "dist/examples/nestjs/main.mjs");
    const program = await startProgram({ script, env: { ...env, PORT: String(port) } });
    afterTest(() => program.kill());
    await program.waitUntil(() => program.output().includes("Listening"));
    const url = `http://127.0.0.1:${port}`;
    const chat = await connected(openClient(url, { path: "/chat" }));
    return { program, chat, admin: await connected(openClient(`${url}/staff`, { path: "/admin" })) };
  }
  const [one, two] = [await start(), await start()];
  const publisher = await publisherOf(env);
  await until(() => publisher.workers().length === 4);

  await one.chat.emitWithAck("join", "lobby");
  await until(async () => (await two.chat.emitWithAck("join", "lobby")) === 2);
  await two.chat.emitWithAck("join", "attic");
  expect((await one.admin.emitWithAck("rooms")).sort()).toEqual(["attic", "lobby", one.chat.id, two.chat.id].sort());

  one.chat.emit("say", { room: "lobby", text: "hello" });
  await until(() => two.chat.events.length === 1);
  one.admin.emit("announce", "closing");
  await until(() => [one.chat, one.admin, two.admin].every(({ events }) => events.length > 0) && two.chat.events[1]);
  expect([one.chat, two.chat, one.admin, two.admin].map(({ events }) => events.map(String))).toEqual([
    ["announced,closing"],
    ["said,hello", "announced,closing"],
    ["audit,closing"],
    ["audit,closing"],
  ]);

  two.program.signal("SIGTERM");
  await two.program.exited;
  await until(() => publisher.workers().length === 2);
  expect(await one.chat.emitWithAck("join", "lobby")).toBe(1);
  expect(two.program.output()).not.toMatch(/error|warning/i);
});
