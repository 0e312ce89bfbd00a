import { writeFileSync } from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { generateHaproxyConfig, type HaproxyOptions } from "../balancer/haproxy-config";
import type { Placement } from "../balancer/placement";
import { findBinary } from "./binaries";
import { Child } from "./child";
import { temporaryFolder } from "./folder";
import { acceptsConnections, LOOPBACK, onPort } from "./ports";

type Settings = Omit<HaproxyOptions, "listen">;

export interface HaproxyProcess {
  /** Its log. */
  output(): string;
  /** Resolves once only the new process takes connections. */
  reload(config: string): Promise<void>;
  stop(): Promise<void>;
}

export interface HaproxyServer extends Omit<HaproxyProcess, "reload"> {
  url: string;
  port: number;
  readonly placement: Placement;
  /** Applies `changes`, moving as few keys as it can, and resolves once only the new process takes connections. */
  reload(changes?: Partial<Settings>): Promise<void>;
}

/** Few enough for the 1,024 open files that some systems allow a process at first. */
const MAX_CLIENTS = 400;

/** Starts HAProxy on loopback with the configuration that `warren haproxy` would print. */
export function startHaproxy({ port, ...options }: Settings & { port?: number }): Promise<HaproxyServer> {
  return onPort(port, "HAProxy", (chosen) => startOn(chosen, options));
}

async function startOn(port: number, options: Settings): Promise<HaproxyServer> {
  const settings = { maxClients: MAX_CLIENTS, ...options, listen: { host: LOOPBACK, port } };

  function generate(): string {
    const { config, plan } = generateHaproxyConfig(settings);
    settings.previous = plan.placement;
    return config;
  }

  const server = await runHaproxy(generate(), port);
  return {
    ...server,
    url: `${options.tlsCert === undefined ? "http" : "https"}://${LOOPBACK}:${port}`,
    port,
    get placement() {
      return settings.previous!;
    },
    reload(changes = {}) {
      Object.assign(settings, changes);
      return server.reload(generate());
    },
  };
}

/** Runs HAProxy with any configuration that listens on this loopback port. */
export async function runHaproxy(config: string, port: number): Promise<HaproxyProcess> {
  const command = findBinary("haproxy");
  const folder = temporaryFolder("haproxy");
  const file = join(folder.path, "haproxy.cfg");
  const masterSocket = join(folder.path, "master.sock");
  const server = await folder.removeOnFailure(async () => {
    writeFileSync(file, config);
    const child = new Child({ name: "HAProxy", command, args: ["-W", "-S", masterSocket, "-db", "-f", file] });
    await child.waitUntil(async () => child.output().includes("Loading success") && (await acceptsConnections(port)));
    return child;
  });
  const count = (words: RegExp) => server.output().split(words).length - 1;
  const [LOADED, REFUSED, RETIRED] = [
    /Loading success/,
    /Loading failure/,
    /\[WARNING\].* stopped \(cumulated conns: FE: [1-9]/,
  ];

  return {
    output: () => server.output(),
    async reload(changed) {
      const [loaded, refused] = [count(LOADED), count(REFUSED)];
      // The old process says that it has stopped listening for each frontend that has had a connection.
      await acceptsConnections(port);
      const retired = count(RETIRED);
      writeFileSync(file, changed);
      // The master executes itself again just after it reports a load, and drops a signal that comes meanwhile.
      await server.waitUntil(() => masterAnswers(masterSocket));
      server.signal("SIGUSR2");
      await server.waitUntil(() => (count(LOADED) > loaded && count(RETIRED) > retired) || count(REFUSED) > refused);
      if (count(REFUSED) > refused)
        throw new Error(`HAProxy refused to reload: ${server.output().split("[ALERT]").slice(1).join("")}`);
    },
    async stop() {
      await server.stop();
      folder.remove();
    },
  };
}

async function masterAnswers(socketPath: string): Promise<boolean> {
  const answer = await text(connect(socketPath).end("show proc\n")).catch(() => "");
  return answer.includes("master");
}
