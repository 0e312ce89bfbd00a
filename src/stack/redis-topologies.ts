import { setTimeout as sleep } from "node:timers/promises";
import { Redis } from "ioredis";
import { freePortPair, LOOPBACK, retryIfPortTaken } from "./ports";
import { startRedis, type RedisOptions, type RedisServer } from "./redis";

export interface RedisTopology {
  url: string;
  /** As they were started. A failover changes their roles, and not these lists. */
  primaries: RedisServer[];
  replicas: RedisServer[];
  stop(): Promise<void>;
}

export interface TopologyOptions extends Pick<RedisOptions, "binary" | "abort"> {
  /** How long a primary must be silent before its replica takes over. Default 3,000. */
  failoverMs?: number;
}

const SHARDS = 3;
const SENTINELS = 3;
/** How many Sentinels must agree that the primary is down. */
const QUORUM = 2;
const SLOTS = 16_384;
/** A cluster node talks to the others on the port that lies this far above its own. */
const BUS_OFFSET = 10_000;
const PRIMARY_NAME = "warren";
const DEFAULT_FAILOVER_MS = 3000;
const POLL_MS = 50;
const DEADLINE_MS = 60_000;
/** By default a primary waits five seconds for more replicas before it sends the first its data. */
const PROMPT_SYNC = ["--repl-diskless-sync-delay", "0"];

/** Starts Redis Cluster on loopback: three shards, each with a replica unless `replicas` is false. */
export function startRedisCluster(options: TopologyOptions & { replicas?: boolean } = {}): Promise<RedisTopology> {
  const { failoverMs = DEFAULT_FAILOVER_MS, abort } = options;
  return assemble(options, async (start) => {
    const startNode = () => {
      const args = ["--cluster-enabled", "yes", "--cluster-node-timeout", String(failoverMs), ...PROMPT_SYNC];
      // Otherwise every shard refuses commands while one has no primary.
      args.push("--cluster-require-full-coverage", "no");
      return retryIfPortTaken(async () => start({ port: await freePortPair(BUS_OFFSET), args }));
    };
    const nodes: RedisServer[] = [];
    while (nodes.length < (options.replicas === false ? SHARDS : 2 * SHARDS)) nodes.push(await startNode());
    const [primaries, replicas] = [nodes.slice(0, SHARDS), nodes.slice(SHARDS)];

    for (const [shard, primary] of primaries.entries()) {
      const [from, to] = [shard, shard + 1].map((edge) => Math.round((edge * SLOTS) / SHARDS)) as [number, number];
      await ask(primary, "CLUSTER", "ADDSLOTS", ...Array.from({ length: to - from }, (_, i) => from + i));
      await ask(primary, "CLUSTER", "SET-CONFIG-EPOCH", shard + 1);
    }
    for (const [i, node] of nodes.entries()) {
      for (const other of nodes.slice(0, i)) await ask(node, "CLUSTER", "MEET", LOOPBACK, other.port);
    }
    const topology = async (node: RedisServer) => String(await ask(node, "CLUSTER", "NODES"));
    const count = (text: string, word: RegExp) => text.match(word)?.length ?? 0;
    await waitForEach(nodes, abort, async (node) => count(await topology(node), /[ ,]master /g) === nodes.length);
    for (const [shard, replica] of replicas.entries()) {
      await ask(replica, "CLUSTER", "REPLICATE", String(await ask(primaries[shard]!, "CLUSTER", "MYID")));
    }
    await waitForEach(replicas, abort, hasSynced);
    await waitForEach(nodes, abort, async (node) => count(await topology(node), /[ ,]slave /g) === replicas.length);
    await waitForEach(nodes, abort, async (node) => {
      return /cluster_state:ok\s+cluster_slots_assigned:16384/.test(String(await ask(node, "CLUSTER", "INFO")));
    });
    return { url: `redis+cluster://${addressesOf(primaries)}`, primaries, replicas };
  });
}

/** Starts a primary, a replica and three Sentinels on loopback. */
export function startRedisSentinel(options: TopologyOptions = {}): Promise<RedisTopology> {
  const { failoverMs = DEFAULT_FAILOVER_MS, abort } = options;
  return assemble(options, async (start) => {
    const primary = await start({ args: PROMPT_SYNC });
    const replica = await start({ args: [...PROMPT_SYNC, "--replicaof", LOOPBACK, String(primary.port)] });
    await waitForEach([replica], abort, hasSynced);
    const config = [
      `sentinel monitor ${PRIMARY_NAME} ${LOOPBACK} ${primary.port} ${QUORUM}`,
      `sentinel down-after-milliseconds ${PRIMARY_NAME} ${failoverMs}`,
      `sentinel failover-timeout ${PRIMARY_NAME} ${2 * failoverMs}`,
    ];
    const sentinels: RedisServer[] = [];
    while (sentinels.length < SENTINELS) sentinels.push(await start({ config, args: ["--sentinel"] }));
    await waitForEach(sentinels, abort, async (sentinel) =>
      String(await ask(sentinel, "INFO", "sentinel")).includes(`slaves=1,sentinels=${SENTINELS}`),
    );
    const url = `redis+sentinel://${addressesOf(sentinels)}/${PRIMARY_NAME}`;
    return { url, primaries: [primary], replicas: [replica] };
  });
}

/** Sends one command to one server. */
export async function ask({ url }: Pick<RedisServer, "url">, command: string, ...args: (string | number)[]) {
  const client = new Redis(url, { retryStrategy: null, enableReadyCheck: false }).on("error", () => undefined);
  try {
    return await client.call(command, args);
  } finally {
    client.disconnect();
  }
}

/** If `build` fails, whatever it has started is stopped. */
async function assemble(
  { binary, abort }: TopologyOptions,
  build: (start: (options: RedisOptions) => Promise<RedisServer>) => Promise<Omit<RedisTopology, "stop">>,
): Promise<RedisTopology> {
  const servers: RedisServer[] = [];
  const stop = async () => void (await Promise.all(servers.map((server) => server.stop())));
  const start = async (options: RedisOptions) =>
    servers[servers.push(await startRedis({ ...options, binary, abort })) - 1]!;
  try {
    return { ...(await build(start)), stop };
  } catch (error) {
    await stop();
    throw error;
  }
}

async function waitForEach(
  servers: RedisServer[],
  abort: AbortSignal | undefined,
  isReady: (server: RedisServer) => Promise<boolean>,
): Promise<void> {
  const deadline = Date.now() + DEADLINE_MS;
  for (const server of servers) {
    while (!(await isReady(server))) {
      if (Date.now() > deadline) throw new Error(`Redis on port ${server.port} did not find the others in time`);
      await sleep(POLL_MS, undefined, { signal: abort });
    }
  }
}

const hasSynced = async (replica: RedisServer) =>
  String(await ask(replica, "INFO", "replication")).includes("master_link_status:up");
const addressesOf = (servers: RedisServer[]) => servers.map(({ port }) => `${LOOPBACK}:${port}`).join(",");
