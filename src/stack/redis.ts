import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { findBinary } from "./binaries";
import { Child } from "./child";
import { temporaryFolder } from "./folder";
import { acceptsConnections, LOOPBACK, onPort } from "./ports";

export interface RedisOptions {
  /** The `redis-server` to run. Default: the installed one. */
  binary?: string;
  port?: number;
  /** More arguments for `redis-server`. */
  args?: string[];
  /** The lines of a configuration file, which a Sentinel needs. */
  config?: string[];
  abort?: AbortSignal;
}

export interface RedisServer {
  url: string;
  port: number;
  readonly pid: number;
  /** SIGKILL. The port and the folder are kept for `restart`. */
  kill(): Promise<void>;
  /** Kills it and starts it on the same port: empty, or with `keepSnapshot` from the last `SAVE` that a client sent. */
  restart(options?: { keepSnapshot?: boolean }): Promise<void>;
  stop(): Promise<void>;
}

/** Starts a Redis on loopback that saves nothing by itself. */
export function startRedis(options: RedisOptions = {}): Promise<RedisServer> {
  return onPort(options.port, "Redis", (port) => startOn(port, options));
}

async function startOn(port: number, options: RedisOptions): Promise<RedisServer> {
  const command = findBinary(options.binary ?? "redis-server");
  const folder = temporaryFolder("redis");
  const configFile = join(folder.path, "redis.conf");
  if (options.config) writeFileSync(configFile, `${options.config.join("\n")}\n`);
  const args = [
    ...(options.config ? [configFile] : []),
    "--bind",
    LOOPBACK,
    "--port",
    String(port),
    "--dir",
    folder.path,
    ...(options.config ? [] : ["--save", ""]),
    ...(options.args ?? []),
  ];

  async function launch(): Promise<Child> {
    const child = new Child({ name: "Redis", command, args });
    await child.waitUntil(() => acceptsConnections(port), options.abort);
    return child;
  }

  let server = await folder.removeOnFailure(launch);
  return {
    url: `redis://${LOOPBACK}:${port}`,
    port,
    get pid() {
      return server.pid;
    },
    kill: () => server.kill(),
    async restart({ keepSnapshot = false } = {}) {
      await server.kill();
      if (!keepSnapshot) rmSync(join(folder.path, "dump.rdb"), { force: true });
      server = await launch();
    },
    async stop() {
      await server.kill();
      folder.remove();
    },
  };
}
