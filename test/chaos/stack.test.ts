import { acceptsConnections } from "../../src/stack/ports";
import { listenAs, workerOf } from "../support/backend";
import { runStackCommand } from "../support/stack-command";
import { until } from "../support/wait";

test.each([
  ["Ctrl-C", (pid: number) => process.kill(-pid, "SIGINT")],
  ["SIGTERM", (pid: number) => process.kill(pid, "SIGTERM")],
])("npm run stack brings a killed worker back, and %s stops everything", async (_, interrupt) => {
  const stack = await runStackCommand("npm", ["run", "stack", "--"]);
  let client;
  try {
    await stack.waitFor("Ctrl-C");
    client = await listenAs(stack.cluster(), "acme");
    const home = workerOf(client);
    const isOn = (wanted: (name: string) => boolean) => client.socket.connected && wanted(workerOf(client));

    process.kill(Number(new RegExp(`${home} .* pid (\\d+)`).exec(stack.child.output())![1]), "SIGKILL");
    await until(() => isOn((name) => name !== home), "a failover");
    await stack.waitFor(`${home} is back`);
    await until(() => isOn((name) => name === home), "the return home", 60_000);

    interrupt(stack.child.pid);
    await stack.child.exited;
    expect(stack.child.output()).toMatch(/Stopped\n$/);
    expect(stack.leftovers()).toEqual([]);
    expect(await acceptsConnections(stack.port)).toBe(false);
  } finally {
    client?.socket.close();
    await stack.end();
  }
});
