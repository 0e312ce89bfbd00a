import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { generateNginxConfig, type NginxConfigOptions } from "../balancer/nginx-config";
import type { Placement } from "../balancer/placement";
import { findBinary } from "./binaries";
import { Child } from "./child";
import { temporaryFolder } from "./folder";
import { acceptsConnections, LOOPBACK, onPort } from "./ports";

type Settings = Omit<NginxConfigOptions, "listen" | "runtimeDir">;

export interface NginxOptions extends Settings {
  port?: number;
  abort?: AbortSignal;
}

export interface NginxServer {
  url: string;
  port: number;
  /** Of the master process. */
  pid: number;
  readonly placement: Placement;
  /** Its error log. */
  output(): string;
  /** Applies `changes`, moving as few keys as it can, and resolves once only the new processes take connections. */
  reload(changes?: Partial<Settings>): Promise<void>;
  stop(): Promise<void>;
}

const PROCESSES = 2;

/** Under root, NGINX gives its processes to `nobody`. Some builds expect a group of that name, which Debian lacks. */
export function userDirective(): string {
  if (process.getuid?.() !== 0) return "";
  return `user nobody ${execFileSync("id", ["-gn", "nobody"], { encoding: "utf8" }).trim()};\n`;
}

/** Starts NGINX on loopback with the configuration that `warren nginx` would print. */
export function startNginx({ port, ...options }: NginxOptions): Promise<NginxServer> {
  return onPort(port, "NGINX", (chosen) => startOn(chosen, options));
}

async function startOn(port: number, { abort, ...options }: Omit<NginxOptions, "port">): Promise<NginxServer> {
  const command = findBinary("nginx");
  const folder = temporaryFolder("nginx");
  const file = join(folder.path, "nginx.conf");
  const settings = { processes: PROCESSES, ...options, listen: { host: LOOPBACK, port }, runtimeDir: folder.path };
  let placement: Placement;

  function writeConfig(): void {
    const generated = generateNginxConfig(settings);
    writeFileSync(file, userDirective() + generated.config);
    settings.previous = placement = generated.plan.placement;
  }

  const server = await folder.removeOnFailure(async () => {
    writeConfig();
    // The notices tell when a reload is done.
    const args = ["-p", folder.path, "-c", file, "-e", "stderr", "-g", "daemon off; error_log stderr notice;"];
    const child = new Child({ name: "NGINX", command, args });
    // It listens before it handles signals, so a reload that came any earlier could end it.
    await child.waitUntil(() => child.output().includes("start worker process") && acceptsConnections(port), abort);
    return child;
  });

  return {
    url: `${options.tls ? "https" : "http"}://${LOOPBACK}:${port}`,
    port,
    pid: server.pid,
    get placement() {
      return placement;
    },
    output: () => server.output(),
    async reload(changes = {}) {
      const count = (words: string) => server.output().split(words).length - 1;
      const [retired, refused] = [count("gracefully shutting down") + settings.processes, count("[emerg]")];
      Object.assign(settings, changes);
      writeConfig();
      server.signal("SIGHUP");
      await server.waitUntil(() => count("gracefully shutting down") >= retired || count("[emerg]") > refused);
      if (count("[emerg]") > refused)
        throw new Error(`NGINX refused to reload: ${server.output().split("[emerg]").at(-1)}`);
    },
    async stop() {
      await server.stop();
      folder.remove();
    },
  };
}
