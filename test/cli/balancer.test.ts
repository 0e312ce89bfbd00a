import { spawnSync } from "node:child_process";
import { copyFileSync, existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { findBinary } from "../../src/stack/binaries";
import { temporaryFolder } from "../../src/stack/folder";

const folder = temporaryFolder("test");
afterAll(folder.remove);

const warren = (...args: string[]) =>
  spawnSync(process.execPath, ["dist/src/cli/main.js", ...args], { encoding: "utf8" });
const ownersIn = (file: string) => JSON.parse(readFileSync(file, "utf8")).owners;
const TWO = "a=10.0.0.1:3000,b=10.0.0.2:3000";

function fileWith(name: string, content: string | Buffer): string {
  writeFileSync(join(folder.path, name), content);
  return join(folder.path, name);
}

const report = (load: Record<string, unknown>, more = {}) =>
  JSON.stringify({ keys: Object.entries(load).map(([key, eventsPerSecond]) => ({ key, eventsPerSecond })), ...more });

test("warren haproxy places keys as warren nginx does, and takes over its file without a move", () => {
  const [forNginx, forHaproxy] = ["nginx.json", "haproxy.json"].map((name) => join(folder.path, name));
  warren("nginx", "--affinity", TWO, "--placement", forNginx);
  warren("haproxy", "--affinity", TWO, "--placement", forHaproxy);
  expect(ownersIn(forHaproxy)).toEqual(ownersIn(forNginx));

  copyFileSync("test/release/samples/35e4de5/placement.json", forHaproxy);
  const names = [...new Set(Object.values(ownersIn(forHaproxy)))];
  const pool = names.map((name, index) => `${name}=10.0.0.${index + 1}:3000`).join();
  expect(warren("haproxy", "--affinity", pool, "--placement", forHaproxy).stderr).toBe("0 of 256 keys moved\n");
});

test("HAProxy accepts what every flag prints, without a warning", () => {
  const { stdout } = warren(
    ...["haproxy", "--affinity", `${TWO},c=[fd00::3]:3000`, "--default", "d=10.0.0.4:3000", "--listen", "[::1]:8080"],
    ...[
      "--draining",
      "e=10.0.0.5:3000",
      "--spread",
      "acme=2",
      "--trust-proxy",
      "10.0.0.0/8, fd00::/8",
      "--threads",
      "1",
    ],
    ...["--max-clients", "100", "--handshake-timeout", "3", "--idle-timeout", "90", "--reload-timeout", "600"],
  );
  expect(stdout).toContain("server c ipv6@fd00::3:3000");
  const checked = spawnSync(findBinary("haproxy"), ["-c", "-dW", "-f", fileWith("haproxy.cfg", stdout)], {
    encoding: "utf8",
  });
  expect(checked).toMatchObject({ status: 0, stderr: "" });
});

describe.each(["nginx", "haproxy"])("warren %s", (command) => {
  test("places keys by the mean of several load files, also as PowerShell saves them", () => {
    const placement = join(folder.path, `load-${command}.json`);
    warren(command, "--affinity", TWO, "--placement", placement);
    const [first, second] = Object.keys(ownersIn(placement)).filter((key) => ownersIn(placement)[key] === "a");
    const files = [
      fileWith("first.json", report({ [first]: 50 })),
      fileWith("second.json", Buffer.from(`\ufeff${report({ [second]: 50 })}\r\n`, "utf16le")),
    ];
    const flags = files.flatMap((file) => ["--load", file]);
    expect(warren(command, "--affinity", TWO, "--placement", placement, ...flags).stderr).toBe(
      "1 of 256 keys moved\nThe busiest worker gets 1.00 times the mean load\n",
    );
    expect(ownersIn(placement)[first]).not.toBe(ownersIn(placement)[second]);
  });
});

test.each([
  [report({ "w:00": 0 }), "no events on any key"],
  [report({ "w:00": 5 }, { ageSeconds: 30 }), "these figures are old"],
  [report({ "w:00": -1 }), "keys.0.eventsPerSecond must be a number"],
  [report({ "w:00": "5" }), "keys.0.eventsPerSecond must be a number"],
  [report({ acme: 5 }), "keys.0.key must be a routing key"],
  ['{"version":1,"owners":{}}', "keys must be a list, as warren status --json prints it"],
  ["Healthy", "JSON"],
])("the load file %s is refused, and no placement is written", (content, cause) => {
  const placement = join(folder.path, "unwritten.json");
  expect(
    warren("nginx", "--affinity", TWO, "--placement", placement, "--load", fileWith("bad.json", content)),
  ).toMatchObject({
    status: 1,
    stdout: "",
    stderr: expect.stringContaining(cause),
  });
  expect(existsSync(placement)).toBe(false);
});

test.each([
  [["--trust-proxy", "10.0.0.0/8;}"], "Expected an IP address or a range"],
  [["--trust-proxy", "10.0.0.0/33"], "Expected an IP address or a range"],
  [["--trust-proxy", "ingress"], "Expected an IP address or a range"],
  [["--trust-proxy", ""], "at least one address"],
  [["--draining", "a=10.0.0.1:3000"], "a is draining, so it cannot also be in a pool"],
  [["--draining", "c#=10.0.0.3:3000"], "A worker's name must be"],
  [["--tls-cert", "a.pem\nlisten x"], "cannot take the path"],
  [["--load", "missing.json"], "Cannot read the load file missing.json"],
  [["--load", "a.json", "--measure-load", "5"], "cannot be combined"],
  [["--gateway", "http://127.0.0.1:1"], "only with --measure-load"],
])("warren haproxy refuses %j", (flags, cause) => {
  expect(warren("haproxy", "--affinity", TWO, ...flags)).toMatchObject({
    status: 1,
    stdout: "",
    stderr: expect.stringContaining(cause),
  });
});
