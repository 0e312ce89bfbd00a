import { execFile } from "node:child_process";
import { randomBytes } from "node:crypto";
import { dirname } from "node:path";
import { promisify } from "node:util";
import { findBinary } from "./binaries";
import { Child } from "./child";
import { temporaryFolder } from "./folder";
import { acceptsConnections, freePort, LOOPBACK, retryIfPortTaken } from "./ports";
import { prepareNode, type BrokerTls, type NodeLayout } from "./rabbitmq-files";

export interface RabbitMqOptions {
  /** The `rabbitmq-server` to run. Default: `WARREN_RABBITMQ_SERVER`, or the installed one. */
  binary?: string;
  plugins?: string[];
  /** More lines for rabbitmq.conf. */
  config?: string;
  /** Also listen for TLS, at `tlsUrl`. */
  tls?: BrokerTls;
  abort?: AbortSignal;
}

export interface RabbitMqNode {
  name: string;
  url: string;
  tlsUrl?: string;
  port: number;
  /** Of the Erlang VM. */
  readonly pid: number;
  /** Runs `rabbitmqctl` against this node and returns what it printed. */
  ctl(...args: string[]): Promise<string>;
  /** SIGKILL. The port and the data are kept for `restart`. */
  kill(): Promise<void>;
  /** Shuts it down cleanly if it runs, and starts it on the same port with the same data. */
  restart(): Promise<void>;
  /** Ends it and deletes its data. */
  stop(): Promise<void>;
}

// Debian's command on the PATH insists on the rabbitmq user and the system's folders; the one here does not.
const DEBIAN_SCRIPTS = "/usr/lib/rabbitmq/bin";
const HOMEBREW_ERLANG = ["/opt/homebrew/opt/erlang/bin", "/usr/local/opt/erlang/bin"];
const MAX_CTL_OUTPUT_BYTES = 64 << 20;

/** Starts a RabbitMQ node on loopback, with a folder and an Erlang port mapper of its own. */
export async function startRabbitMq(options: RabbitMqOptions = {}): Promise<RabbitMqNode> {
  const [node] = await startRabbitMqCluster(1, options);
  return node!;
}

/** Starts `size` clustered nodes. Stop each one; their port mapper ends with the last. */
export function startRabbitMqCluster(size: number, options: RabbitMqOptions = {}): Promise<RabbitMqNode[]> {
  return retryIfPortTaken(() => startNodes(size, options));
}

async function startNodes(size: number, options: RabbitMqOptions): Promise<RabbitMqNode[]> {
  const binary = findBinary(options.binary ?? (process.env.WARREN_RABBITMQ_SERVER || "rabbitmq-server"), [
    DEBIAN_SCRIPTS,
  ]);
  const epmdPort = await freePort();
  // Left to itself, Erlang starts a port mapper that stays for ever.
  const epmd = new Child({
    name: "epmd",
    command: findBinary("epmd", [dirname(binary), ...HOMEBREW_ERLANG]),
    args: ["-address", LOOPBACK, "-port", String(epmdPort)],
  });
  await epmd.waitUntil(() => acceptsConnections(epmdPort), options.abort);

  const members = Array.from({ length: size }, (_, index) => `warren-${epmdPort}-${index + 1}@localhost`);
  const { plugins = [], config = "", tls, abort } = options;
  const shared = { binary, epmdPort, members, plugins, config, cookie: randomBytes(16).toString("hex") };
  const running = new Set(members);

  const results = await Promise.allSettled(
    members.map(async (name) => {
      const layout = {
        ...shared,
        name,
        port: await freePort(),
        distributionPort: await freePort(),
        tls: tls && { ...tls, port: await freePort() },
      };
      return startNode(layout, abort, async () => {
        running.delete(name);
        if (running.size === 0) await epmd.kill();
      });
    }),
  );
  const nodes = results.flatMap((result) => (result.status === "fulfilled" ? [result.value] : []));
  const failure = results.find((result) => result.status === "rejected");
  if (failure === undefined) return nodes;
  await Promise.all(nodes.map((node) => node.stop()));
  await epmd.kill();
  throw failure.reason;
}

async function startNode(
  layout: Omit<NodeLayout, "folder">,
  abort: AbortSignal | undefined,
  onStopped: () => Promise<void>,
): Promise<RabbitMqNode> {
  const { name, binary, port, tls } = layout;
  const folder = temporaryFolder("rabbitmq");
  const processOptions = { env: prepareNode({ ...layout, folder: folder.path }), cwd: folder.path };

  async function launch(): Promise<Child> {
    const child = new Child({ name: "RabbitMQ", command: binary, ...processOptions });
    for (const listener of tls ? [port, tls.port] : [port])
      await child.waitUntil(() => acceptsConnections(listener), abort);
    return child;
  }

  let server = await folder.removeOnFailure(launch);
  return {
    name,
    url: `amqp://${LOOPBACK}:${port}`,
    tlsUrl: tls && `amqps://${LOOPBACK}:${tls.port}`,
    port,
    get pid() {
      return server.pid;
    },
    async ctl(...args) {
      const { stdout } = await promisify(execFile)(findBinary("rabbitmqctl", [dirname(binary)]), ["--quiet", ...args], {
        ...processOptions,
        maxBuffer: MAX_CTL_OUTPUT_BYTES,
      });
      return stdout;
    },
    kill: () => server.kill(),
    async restart() {
      await server.stop();
      server = await launch();
    },
    async stop() {
      await server.kill();
      folder.remove();
      await onStopped();
    },
  };
}
