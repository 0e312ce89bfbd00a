// Builds and starts docker-compose.yml, checks it from outside, and removes it. It needs Docker and the stack's ports.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { io } from "socket.io-client";

const DEADLINE_MS = 60_000;
const env = { ...process.env, COMPOSE_PROJECT_NAME: "warren-check", API_KEY: randomBytes(16).toString("hex") };
const compose = (...args) =>
  execFileSync("docker", ["compose", ...args], { env, encoding: "utf8", stdio: ["ignore", "pipe", "inherit"] }).trim();
const sockets = [];

async function post(route, body) {
  const response = await fetch(`http://127.0.0.1:8081/v1/${route}`, {
    method: "POST",
    // A kept connection would go stale while a Compose command blocks this process.
    headers: { authorization: `Bearer ${env.API_KEY}`, "content-type": "application/json", connection: "close" },
    body: JSON.stringify(body),
  });
  assert.equal(response.status, 200, `POST /v1/${route}`);
  return response.json();
}

async function until(what, condition) {
  const deadline = Date.now() + DEADLINE_MS;
  while (!condition()) {
    assert.ok(Date.now() < deadline, `Timed out: ${what}`);
    await sleep(50);
  }
  console.log(`ok  ${what}`);
}

async function listen(options) {
  const { token, path } = await post("tokens", { sub: "user", tenant: "acme" });
  const socket = io("http://127.0.0.1:8080", { path, auth: { token }, forceNew: true, ...options });
  sockets.push(socket);
  const received = [];
  socket.on("message", (data) => received.push(data));
  return { received, worker: () => (socket.connected ? socket.io.engine.id?.split(".")[0] : undefined) };
}

const publish = (data) => post("publish", { rooms: ["acme"], event: "message", data });

try {
  compose("--profile", "monitoring", "config", "--quiet");
  compose("up", "--build", "--wait");
  assert.notEqual(compose("exec", "-T", "worker-1", "id", "-u"), "0");
  assert.match(await (await fetch("http://127.0.0.1:8081/")).text(), /^<!doctype html>/i);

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
