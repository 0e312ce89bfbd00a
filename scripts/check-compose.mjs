// Builds and starts docker-compose.yml, checks it from outside, and removes it. It needs Docker and the stack's ports.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { io } from "socket.io-client";

const DEADLINE_MS = 60_000;
const CROWD = 20;
const shipped = JSON.parse(readFileSync(new URL("../deploy/versions.json", import.meta.url), "utf8"));
const env = { ...process.env, COMPOSE_PROJECT_NAME: "warren-check", API_KEY: randomBytes(16).toString("hex") };
const compose = (...args) =>
  execFileSync("docker", ["compose", ...args], { env, encoding: "utf8", stdio: ["ignore", "pipe", "inherit"] }).trim();
const sockets = [];

async function api(route, body) {
  const response = await fetch(`http://127.0.0.1:8081/v1/${route}`, {
    method: body ? "POST" : "GET",
    // A kept connection would go stale while a Compose command blocks this process.
    headers: { authorization: `Bearer ${env.API_KEY}`, "content-type": "application/json", connection: "close" },
    body: JSON.stringify(body),
  });
  assert.equal(response.status, 200, `/v1/${route}`);
  return response.json();
}

async function until(what, condition) {
  const deadline = Date.now() + DEADLINE_MS;
  while (!(await condition())) {
    assert.ok(Date.now() < deadline, `Timed out: ${what}`);
    await sleep(50);
  }
  console.log(`ok  ${what}`);
}

async function listen(options, sub = "user") {
  const { token, path } = await api("tokens", { sub, tenant: "acme" });
  const socket = io("http://127.0.0.1:8080", { path, auth: { token }, forceNew: true, ...options });
  sockets.push(socket);
  const received = [];
  socket.on("message", (data) => received.push(data));
  return { socket, received, worker: () => (socket.connected ? socket.io.engine.id?.split(".")[0] : undefined) };
}

const publish = (data) => api("publish", { rooms: ["acme"], event: "message", data });

/** Whether the workers and presence both count this many sockets. */
async function hasSockets(count) {
  const [cluster, presence] = [await api("cluster"), await api("presence?room=acme")];
  return cluster.workers.reduce((sum, worker) => sum + worker.sockets, 0) === count && presence.sockets === count;
}

async function checkDropAndResume() {
  const join = (_, n) =>
    listen({ reconnection: false, transports: n % 2 ? ["websocket"] : ["polling", "websocket"] }, `user-${n}`);
  const crowd = await Promise.all(Array.from({ length: CROWD }, join));
  const allHave = (count) => crowd.every(({ received }) => received.length === count);
  await until(`${CROWD} clients connect, and are counted and present`, () => hasSockets(CROWD));
  await publish("before");
  await until("they get an event", () => allHave(1));

  for (const { socket } of crowd) socket.io.engine.close();
  await until("they drop, and leave the socket count and presence", () => hasSockets(0));
  await publish("missed");
  for (const { socket } of crowd) socket.connect();
  await until("they resume", () => crowd.every(({ socket }) => socket.connected && socket.recovered));
  await publish("after");
  await until("they get what they missed, and what follows", () => allHave(3));
  for (const { socket, received } of crowd) {
    assert.deepEqual(received, ["before", "missed", "after"]);
    socket.close();
  }
}

try {
  compose("--profile", "monitoring", "config", "--quiet");
  compose("up", "--build", "--wait");
  assert.notEqual(compose("exec", "-T", "worker-1", "id", "-u"), "0");
  assert.match(await (await fetch("http://127.0.0.1:8081/")).text(), /^<!doctype html>/i);
  assert.match(compose("exec", "-T", "worker-1", "node", "--version"), new RegExp(`^v${shipped.node}\\.`));
  await checkDropAndResume();

  const [client, legacy] = [await listen(), await listen({ path: "/socket.io/" })];
  await until(
    "clients connect on both pools",
    () => /^worker-/.test(client.worker()) && /^legacy-/.test(legacy.worker()),
  );
  await publish(1);
  await until("both get an event", () => client.received.length === 1 && legacy.received.length === 1);

  assert.match(compose("exec", "-T", "gateway", "sh", "-c", "warren status || true"), /worker-4/);

  const home = client.worker();
  const nginx = compose("ps", "--quiet", "nginx");
  compose("rm", "--stop", "--force", home);
  await publish(2);
  await until(`the client moves while ${home} is gone`, () => client.worker() && client.worker() !== home);
  compose("up", "--wait", "--no-deps", home);
  await until(`NGINX finds the recreated ${home}`, () => client.worker() === home);
  assert.equal(compose("ps", "--quiet", "nginx"), nginx);

  await publish(3);
  await until("the client gets events there", () => client.received.includes(3));
  assert.deepEqual(client.received, [1, 2, 3]);
} catch (error) {
  console.error(compose("logs", "--tail", "20"));
  throw error;
} finally {
  for (const socket of sockets) socket.close();
  compose("down", "--volumes");
}
