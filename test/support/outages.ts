import { join } from "node:path";
import { inspect } from "node:util";
import { connect } from "amqplib";
import pino from "pino";
import type { Publisher, Status, WarrenAdapter } from "../../adapters";
import { startProgram, type RabbitMqNode } from "../../src/stack";
import { range, type Cluster, type TestClient } from "./cluster";
import { startRelay, type Relay } from "./relay";
import { amqpUrl } from "./services";
import { until } from "./wait";

export const KIB = 1024;
export const MIB = 1024 * KIB;

type Connected = Pick<WarrenAdapter | Publisher, "status"> & { on(event: "status", listener: any): unknown };

/** A relay that outlives whatever the test connects through it afterwards. */
export async function relayTo(cluster: Cluster, url = amqpUrl()): Promise<Relay> {
  const relay = await startRelay(url);
  cluster.defer(() => relay.close());
  return relay;
}

/** Cuts the connections and refuses new ones, until `relay.accept()`. */
export async function takeDown(relay: Relay, ...connected: Connected[]): Promise<void> {
  relay.refuse();
  relay.cut();
  for (const each of connected) await reaches(each, "reconnecting");
}

export function reaches(connected: Connected, state: Status["state"]): Promise<unknown> {
  return until(() => connected.status().state === state, `the state "${state}"`);
}

/** Every status from now on. */
export function statusesOf(connected: Connected): Status[] {
  const statuses: Status[] = [];
  connected.on("status", (status: Status) => statuses.push(status));
  return statuses;
}

let probes = 0;

/** Publishes one event, once, and waits for it. What the publisher sent to the room earlier has then arrived too. */
export async function probe(publisher: Publisher, room: string, client: TestClient): Promise<void> {
  const id = ++probes;
  await publisher.to(room).emit("probe", id);
  await until(() => valuesOf(client, "probe").includes(id), `a probe in ${room}`);
}

export function valuesOf(client: TestClient, event: string): any[] {
  return client.events.filter(([name]) => name === event).map(([, value]) => value);
}

/** "confirmed", or the error's code. */
export function outcomeOf(receipt: Promise<unknown>): Promise<string> {
  return receipt.then(
    () => "confirmed",
    (error) => error.code,
  );
}

/** A real logger that keeps every line. */
export function recordingLogger() {
  const lines: any[] = [];
  return { lines, logger: pino({ level: "trace" }, { write: (line) => void lines.push(JSON.parse(line)) }) };
}

/** All that could be printed of a value, causes and stacks included. */
export function everythingIn(value: unknown): string {
  return inspect(value, { depth: null, showHidden: true, maxArrayLength: null, maxStringLength: null });
}

/** How many of the queues that a worker may have declared, on its first `connections` connections, exist. */
export async function countQueues(url: string, exchange: string, id: string, connections: number): Promise<number> {
  const RESOURCE_LOCKED = 405;
  const connection = await connect(url, { noDelay: true });
  const exists = async (generation: number) => {
    const channel = (await connection.createChannel()).on("error", () => undefined);
    return channel.checkQueue(`${exchange}.worker.${id}.${generation}`).catch(({ code }) => code === RESOURCE_LOCKED);
  };
  const found = await Promise.all(range(connections, 1).map(exists));
  await connection.close();
  return found.filter(Boolean).length;
}

/** The workers' queues on an exchange, each with its name and the given columns of `rabbitmqctl list_queues`. */
export async function workerQueues(node: RabbitMqNode, exchange: string, ...columns: string[]): Promise<any[]> {
  const queues = JSON.parse(await node.ctl("list_queues", "name", ...columns, "--formatter", "json"));
  return queues.filter(({ name }) => name.startsWith(`${exchange}.worker.`));
}

/** Runs a script of test/outages/programs on the built library, and waits for the first JSON line that it prints. */
export async function runProgram(cluster: Cluster, script: string, options: any = {}) {
  const program = await startProgram({
    script: join(__dirname, "../outages/programs", script),
    args: [JSON.stringify({ url: amqpUrl(), exchange: cluster.exchange, ...options })],
    nodeArgs: ["--expose-gc"],
  });
  cluster.defer(() => program.kill());
  const lines = (): any[] => (program.output().match(/^\{.*\}(?=\n)/gm) ?? []).map((line) => JSON.parse(line));
  await program.waitUntil(() => lines().length > 0);
  return { program, lines };
}

/** A worker that can be paused and killed. SIGTERM makes it close, and nothing makes it call `process.exit`. */
export async function workerProcess(cluster: Cluster, options: any = {}) {
  const { program, lines } = await runProgram(cluster, "worker.cjs", options);
  const { url, id } = lines()[0];
  return { program, url, id, states: (): string[] => lines().flatMap(({ state }) => state ?? []) };
}
