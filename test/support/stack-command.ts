import { execFileSync, execSync } from "node:child_process";
import { readdirSync } from "node:fs";
import { Child } from "../../src/stack/child";
import { temporaryFolder } from "../../src/stack/folder";
import { freePortPair } from "../../src/stack/ports";

/** Runs a command that starts a small stack, as a user would, and keeps track of all that it creates. */
export async function runStackCommand(command: string, args: string[], cwd?: string) {
  const port = await freePortPair(1);
  const folder = temporaryFolder("test");
  const env = { ...process.env, TMPDIR: folder.path, JWT_SECRET: undefined, API_KEY: undefined };
  const flags = ["--workers", "2", "--legacy", "1", "--port", String(port)];
  const child = new Child({ name: "the stack", command, args: [...args, ...flags], env, cwd });
  const printed = (pattern: RegExp) => pattern.exec(child.output())![1];

  return {
    child,
    port,
    waitFor: (words: string) => child.waitUntil(() => child.output().includes(words)),
    cluster: () => ({
      url: printed(/clients +(\S+)/),
      gatewayUrl: printed(/gateway +(http\S+)/),
      apiKey: printed(/API_KEY=(\w+)/),
    }),
    /** Pastes the commands that it printed, and returns what the listener prints until it gets the event. */
    async pasteCommands(): Promise<string> {
      const listener = new Child({ name: "listen", command: "sh", args: ["-c", printed(/(JWT_SECRET=.* listen .*)/)] });
      await listener.waitUntil(() => {
        execSync(printed(/(API_KEY=.* publish .*)/), { stdio: "pipe" });
        return listener.output().includes("text");
      });
      await listener.kill();
      return listener.output();
    },
    /** Every process has the folder in its environment or its arguments, daemons included. */
    leftovers: () => [
      ...readdirSync(folder.path).filter((name) => name.startsWith("warren-")),
      ...execFileSync("ps", ["axeww", "-o", "command="], { encoding: "utf8", maxBuffer: 1 << 28 })
        .split("\n")
        .filter((line) => line.includes(`TMPDIR=${folder.path}`) || line.includes(`${folder.path}/`))
        .map((line) => line.split(" ")[0]),
    ],
    async end() {
      await child.stop();
      folder.remove();
    },
  };
}
