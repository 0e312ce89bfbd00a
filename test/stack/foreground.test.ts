import { spawnSync } from "node:child_process";
import { createServer } from "node:net";
import { freePort } from "../../src/stack";
import { runStackCommand } from "../support/stack-command";
import { until } from "../support/wait";

// test/package.slow.test.ts runs a whole stack and ends it with Ctrl-C.

let stack: Awaited<ReturnType<typeof runStackCommand>> | undefined;
afterEach(async () => {
  await stack?.end();
  stack = undefined;
});

test("SIGTERM to npm while RabbitMQ starts leaves no process and no folder", async () => {
  stack = await runStackCommand("npm", ["run", "stack", "--"]);
  await until(() => stack!.leftovers().some((name) => name.includes("beam")), "the Erlang VM", 100_000);
  stack.child.signal("SIGTERM");
  await stack.child.exited;
  expect(stack.child.output()).toContain("Stopped");
  await until(() => stack!.leftovers().length === 0);
});

test("even SIGKILL leaves nothing", async () => {
  stack = await runStackCommand(process.execPath, ["dist/src/cli/main.js", "stack"]);
  await until(() => stack!.leftovers().some((name) => name.includes("beam")), "the Erlang VM");
  expect(stack.leftovers()).toContainEqual(expect.stringMatching(/epmd$/));
  await stack.child.kill();
  await until(() => stack!.leftovers().length === 0);
});

test("a port in use is named before anything starts", async () => {
  const port = await freePort();
  const other = createServer().listen(port, "127.0.0.1");
  await until(() => other.listening);
  const result = spawnSync(process.execPath, ["dist/src/cli/main.js", "stack", "--port", String(port)], {
    encoding: "utf8",
  });
  other.close();
  expect(result).toMatchObject({
    status: 1,
    stdout: "",
    stderr: `warren: Port ${port}, wanted for NGINX, is in use\n`,
  });
});
