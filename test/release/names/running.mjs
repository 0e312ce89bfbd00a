// The names that the command, the worker and the gateway show when they run.
import { connect } from "amqplib";
import { execFileSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { createRequire } from "node:module";
import { join } from "node:path";
import { pino } from "pino";
import { io } from "socket.io-client";

const API_KEY = "a-key-for-tests";
const JWT_SECRET = "a-secret-for-tests-of-32-bytes-or-more";
/** No document lists these, so each is tried. */
const PLAIN_ROUTES = ["/", "/dashboard", "/openapi.json", "/healthz", "/readyz", "/metrics"].map((path) => [
  "GET",
  path,
]);
const CLIENT_REQUESTS = [
  "subscribe",
  "unsubscribe",
  "warren:token",
  "warren:presence",
  "warren:publish",
  "warren:history",
];
const ACK_TIMEOUT_MS = 30_000;

export async function runningNames(root, amqpUrl, redisUrl) {
  const load = (path) => createRequire(import.meta.url)(join(root, "dist/src", path));
  const exchange = `test-${randomBytes(6).toString("hex")}`;
  const shared = { AMQP_URL: amqpUrl, REDIS_URL: redisUrl, AMQP_EXCHANGE: exchange, JWT_SECRET };
  const variables = [];
  const watched = (program, env) =>
    new Proxy({ ...shared, ...env }, { get: (all, name) => (variables.push(`${program} ${name}`), all[name]) });
  const logger = pino({ level: "silent" });
  const metrics = watchMetrics(createRequire(join(root, "package.json"))("prom-client"));

  const workerSettings = load("server/settings").readWorkerSettings(
    watched("worker", { PORT: "0", INBOUND_EVENTS: "chat" }),
  );
  const worker = await load("server/server").startServer(workerSettings, { logger });
  await worker.ready();
  const workerMetrics = namesOfMetrics("worker", metrics.splice(0));
  const gatewayEnv = watched("gateway", { GATEWAY_PORT: "0", API_KEY, REDIS_BRIDGE: `${exchange}:` });
  const gateway = await load("gateway/gateway").startGateway(load("gateway/settings").readGatewaySettings(gatewayEnv), {
    logger,
  });

  try {
    const { paths } = await (await fetch(`http://127.0.0.1:${gateway.port}/openapi.json`)).json();
    const api = Object.entries(paths).flatMap(([path, methods]) =>
      Object.keys(methods).map((method) => [method.toUpperCase(), path]),
    );
    const token = await load("tokens/token").signToken({ tenant: "acme", sub: "ann" }, { secret: JWT_SECRET });
    return {
      "environment variables": variables,
      "gateway routes": await servedOf(gateway.port, [...PLAIN_ROUTES, ...api]),
      "admin routes": await servedOf(worker.adminPort, PLAIN_ROUTES),
      metrics: [...workerMetrics, ...namesOfMetrics("gateway", metrics)],
      "client requests": await acceptedRequests(worker.port, token),
      "commands and flags": commandLine(root),
    };
  } finally {
    await Promise.all([worker.stop(), gateway.close()]);
    await deleteQueues(amqpUrl, exchange);
  }
}

/** Gathers metrics as they are made: `/metrics` shows a label only once something has been counted under it. */
function watchMetrics({ Registry }) {
  const metrics = [];
  const { registerMetric } = Registry.prototype;
  Registry.prototype.registerMetric = function (metric) {
    if (metric.name.startsWith("warren_")) metrics.push(metric);
    return registerMetric.call(this, metric);
  };
  return metrics;
}

function namesOfMetrics(program, metrics) {
  const names = metrics.flatMap(({ name, type, labelNames }) => [
    `${name} ${type}`,
    ...labelNames.map((label) => `${name}{${label}}`),
  ]);
  return names.map((name) => `${program} ${name}`);
}

async function servedOf(port, routes) {
  const served = [];
  for (const [method, path] of routes) {
    const headers = { authorization: `Bearer ${API_KEY}` };
    const response = await fetch(`http://127.0.0.1:${port}${path}`, { method, headers });
    await response.arrayBuffer();
    if (response.status !== 404 && response.status !== 405) served.push(`${method} ${path}`);
  }
  return served;
}

async function acceptedRequests(port, token) {
  const socket = io(`http://127.0.0.1:${port}`, { auth: { token }, transports: ["websocket"] });
  try {
    const acks = await Promise.all(
      CLIENT_REQUESTS.map((name) => socket.timeout(ACK_TIMEOUT_MS).emitWithAck(name, "x")),
    );
    return CLIENT_REQUESTS.filter((_, index) => acks[index].code !== "EVENT_NOT_ALLOWED");
  } finally {
    socket.close();
  }
}

function commandLine(root) {
  const bin = join(root, createRequire(import.meta.url)(join(root, "package.json")).bin.warren);
  const helpOf = (...command) => execFileSync(process.execPath, [bin, ...command, "--help"], { encoding: "utf8" });
  const flagsIn = (help) => (help.match(/^ {2}(-\w, )?--[\w-]+/gm) ?? []).flatMap((flags) => flags.trim().split(", "));
  const help = helpOf();
  const commands = help.split("Commands:")[1].match(/(?<=^ {2})(?!help)[a-z-]+/gm);
  return [
    ...flagsIn(help),
    ...commands.flatMap((command) => [command, ...flagsIn(helpOf(command)).map((flag) => `${command} ${flag}`)]),
  ];
}

async function deleteQueues(amqpUrl, exchange) {
  const connection = await connect(amqpUrl);
  const channel = await connection.createChannel();
  for (const name of ["ingest", "ingest.dead"]) await channel.deleteQueue(`${exchange}.${name}`);
  await connection.close();
}
