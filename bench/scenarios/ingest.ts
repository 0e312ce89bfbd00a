import { randomBytes } from "node:crypto";
import { setTimeout } from "node:timers/promises";
import { Redis } from "ioredis";
import { startGatewayProgram } from "../../src/stack/program";
import { Cluster } from "../harness/cluster";
import { meterCpu } from "../harness/cpu";
import type { Scenario } from "../harness/run";
import { cpuPerEvent } from "../harness/step";
import type { Ingress, Endpoints, FeederApi } from "../processes/feeder";
import { spawnChild } from "../processes/rpc";
import { chat, CHAT_BYTES, CPU_COLUMNS } from "./chat";

/** Each count takes a few seconds, and fits in the gateway's outbox, since Pub/Sub cannot be told to wait. */
const INGRESSES: { id: Ingress; label: string; count: number; ordered: boolean }[] = [
  { id: "node", label: "Node publisher", count: 100_000, ordered: true },
  { id: "httpSingle", label: "HTTP, one event a request", count: 15_000, ordered: false },
  { id: "httpBatched", label: "HTTP, 100 events a request", count: 100_000, ordered: false },
  { id: "queue", label: "Ingest queue", count: 30_000, ordered: true },
  { id: "bridge", label: "Redis bridge", count: 100_000, ordered: true },
];
const POLL_MS = 50;

export const ingest: Scenario = {
  name: "ingest",
  summary: "events a second to delivery over HTTP, the ingest queue, the Redis bridge and the Node publisher",

  async measure(run) {
    const { members, load, workers, description } = chat(run);
    const table = run.table({
      id: "ingest",
      title: `Events a second to delivery, and CPU for each: ${workers} workers, ${description}`,
      columns: { rate: "events/s", sender: "sender µs", gateway: "gateway µs", ...CPU_COLUMNS },
      chart: { columns: ["rate"], unit: "events a second" },
    });

    const cluster = await new Cluster(run, "warren").open({ workers, publishers: 0 });
    await cluster.connect(members);
    const { gatewayPid, endpoints } = await startGateway(cluster);
    const feeder = run.own(spawnChild<FeederApi>("feeder"));
    await feeder.call.prepare(endpoints, load.audiences, CHAT_BYTES);

    const feed = async ({ id, label, ordered }: (typeof INGRESSES)[number], events: number) => {
      const usedCpu = meterCpu({ ...cluster.roles(), sender: [feeder.pid], gateway: [gatewayPid] });
      const startUs = await feeder.call.feed(id, events);
      const tally = await cluster.clients.call.tally(events, run.patienceMs);
      // Requests on several connections have no order among them.
      run.check(label, tally, ordered ? undefined : ["lost", "repeated", "misrouted"]);
      const rate = (tally.delivered * 1e6) / (tally.lastArrivalUs - startUs);
      run.progress(`${label}: ${Math.round(rate)} events/s`);
      return { rate, ...cpuPerEvent({ cpuUs: usedCpu(), events }) };
    };

    if (!run.options.tiny) for (const ingress of INGRESSES) await feed(ingress, ingress.count / 5);
    for (const ingress of run.turns(INGRESSES)) {
      table.add(ingress.id, ingress.label, await feed(ingress, run.sized(ingress.count, 200)));
    }

    const overNode = (id: Ingress) => table.median(id, "rate") / table.median("node", "rate");
    run.target("Batched HTTP ÷ the Node publisher", overNode("httpBatched"), "≥", 0.5);
    run.target("Redis bridge ÷ the Node publisher", overNode("bridge"), "≥", 0.5);
  },
};

async function startGateway({ run, wiring }: Cluster): Promise<{ gatewayPid: number; endpoints: Endpoints }> {
  const apiKey = randomBytes(32).toString("hex");
  const bridge = { redisUrl: (await run.brokers.get("redis")).url, prefix: `${wiring.prefix}:` };
  const env = {
    AMQP_URL: wiring.amqpUrl,
    AMQP_EXCHANGE: wiring.prefix,
    API_KEY: apiKey,
    REDIS_URL: undefined,
    REDIS_BRIDGE: bridge.prefix,
    REDIS_BRIDGE_URL: bridge.redisUrl,
  };
  const { program, url: gatewayUrl } = await startGatewayProgram(env);
  const gateway = run.own(program);

  // Pub/Sub keeps nothing for a bridge that has yet to subscribe.
  const redis = new Redis(bridge.redisUrl);
  while ((await redis.publish(`${bridge.prefix}nobody`, "null")) === 0) await setTimeout(POLL_MS);
  await redis.quit();
  return { gatewayPid: gateway.pid, endpoints: { wiring, gatewayUrl, apiKey, bridge } };
}
