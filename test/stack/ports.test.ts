import { execFile } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:net";
import { promisify } from "node:util";
import { freePort, onPort } from "../../src/stack/ports";
import { range } from "../support/cluster";

const listen = async (port: number) => {
  const server = createServer();
  await once(server.listen(port, "127.0.0.1"), "listening");
  return server;
};

test("another process is given none of the ports that this one has been given", async () => {
  // Without reservations, two such lists would share about 15 ports.
  const own = await Promise.all(range(500).map(() => freePort()));
  const script = `Promise.all(Array.from({ length: 500 }, require("./dist/src/stack/ports").freePort)).then((ports) => console.log(JSON.stringify(ports)))`;
  const others = JSON.parse((await promisify(execFile)(process.execPath, ["-e", script])).stdout);
  expect(new Set([...own, ...others]).size).toBe(1000);
});

test("a server whose port is taken just before it listens is started on another", async () => {
  const taken: Awaited<ReturnType<typeof listen>>[] = [];
  const server = await onPort(undefined, "a test", async (port) => {
    if (taken.length === 0) taken.push(await listen(port));
    return listen(port);
  });
  expect(server.address()).not.toEqual(taken[0].address());
  for (const each of [server, ...taken]) each.close();
});

test("any other failure is not tried again", async () => {
  const start = jest.fn(() => Promise.reject(new Error("bad configuration")));
  await expect(onPort(undefined, "a test", start)).rejects.toThrow("bad configuration");
  expect(start).toHaveBeenCalledTimes(1);
});
