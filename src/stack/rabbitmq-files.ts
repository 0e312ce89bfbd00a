import { writeFileSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";
import { LOOPBACK } from "./ports";

/** PEM files. */
export interface BrokerTls {
  cert: string;
  key: string;
  ca: string;
}

export interface NodeLayout {
  name: string;
  folder: string;
  binary: string;
  port: number;
  distributionPort: number;
  epmdPort: number;
  cookie: string;
  /** The names of all nodes of its cluster. */
  members: string[];
  plugins: string[];
  config: string;
  tls?: BrokerTls & { port: number };
}

const ERLANG_LOOPBACK = `{${LOOPBACK.replaceAll(".", ",")}}`;
/** Has RabbitMQ 4.2 refuse what later versions do. Version 3 ignores it here, but would not start with it in rabbitmq.conf. */
const ADVANCED_CONFIG =
  "[{rabbit, [{permit_deprecated_features, #{transient_nonexcl_queues => false, global_qos => false}}]}].\n";

/**
 * Writes a node's files and returns the environment that points RabbitMQ at them, and away from every file and port of
 * a broker that the machine may already run.
 */
export function prepareNode(node: NodeLayout): NodeJS.ProcessEnv {
  const file = (name: string, text: string) => {
    const path = join(node.folder, name);
    writeFileSync(path, text, { mode: 0o600 });
    return path;
  };
  file(".erlang.cookie", node.cookie);

  const inherited = Object.entries(process.env).filter(([name]) => !/^(RABBITMQ_|ERL_|NOTIFY_SOCKET$)/.test(name));
  return {
    ...Object.fromEntries(inherited),
    // A broker from conda brings its own Erlang.
    PATH: [dirname(node.binary), process.env.PATH].join(delimiter),
    HOME: node.folder,
    ERL_EPMD_ADDRESS: LOOPBACK,
    ERL_EPMD_PORT: String(node.epmdPort),
    ERL_CRASH_DUMP_SECONDS: "0",
    RABBITMQ_NODENAME: node.name,
    RABBITMQ_DIST_PORT: String(node.distributionPort),
    RABBITMQ_CONF_ENV_FILE: file("rabbitmq-env.conf", ""),
    RABBITMQ_CONFIG_FILE: file("rabbitmq.conf", configuration(node)),
    RABBITMQ_CONFIG_FILES: join(node.folder, "conf.d"),
    RABBITMQ_ADVANCED_CONFIG_FILE: file("advanced.config", ADVANCED_CONFIG),
    RABBITMQ_ENABLED_PLUGINS_FILE: file("enabled_plugins", `[${node.plugins.join(",")}].\n`),
    RABBITMQ_MNESIA_BASE: join(node.folder, "data"),
    RABBITMQ_LOG_BASE: join(node.folder, "log"),
    RABBITMQ_LOGS: "-",
    // With this the start script becomes the Erlang VM, so the pid that we signal and measure is the broker's.
    RABBITMQ_ALLOW_INPUT: "true",
    // Busy waiting would show as the broker's CPU time.
    RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS: "-noinput -start_epmd false +sbwt none +sbwtdcpu none +sbwtdio none",
    RABBITMQ_CTL_ERL_ARGS: `-start_epmd false -kernel inet_dist_use_interface ${ERLANG_LOOPBACK}`,
  };
}

function configuration({ port, members, tls, config }: NodeLayout): string {
  const lines = [`listeners.tcp.1 = ${LOOPBACK}:${port}`, `distribution.listener.interface = ${LOOPBACK}`];
  if (members.length > 1) {
    lines.push("cluster_formation.peer_discovery_backend = classic_config");
    lines.push(...members.map((name, index) => `cluster_formation.classic_config.nodes.${index + 1} = ${name}`));
  }
  if (tls) {
    lines.push(
      `listeners.ssl.1 = ${LOOPBACK}:${tls.port}`,
      `ssl_options.certfile = ${tls.cert}`,
      `ssl_options.keyfile = ${tls.key}`,
      `ssl_options.cacertfile = ${tls.ca}`,
    );
  }
  return [...lines, config, ""].join("\n");
}
