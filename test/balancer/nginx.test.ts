import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer, get, type IncomingMessage } from "node:http";
import { get as getSecurely } from "node:https";
import { join } from "node:path";
import { WebSocket, WebSocketServer } from "ws";
import { affinityPath, routingKey } from "../../adapters/routing/routing-key";
import { PREFIX_KEYS } from "../../src/balancer/placement";
import { freePort, startNginx, type NginxOptions, type NginxServer } from "../../src/stack";
import { temporaryFolder } from "../../src/stack/folder";
import { startRelay } from "../support/relay";
import { until } from "../support/wait";

const cleanUps: (() => unknown)[] = [];
afterEach(async () => {
  for (const cleanUp of cleanUps.splice(0).reverse()) await cleanUp();
});

/** A server that says who it is and what NGINX told it, behind a relay that can make it fail. */
async function startBackend(name: string) {
  const state = { draining: false, requests: 0 };
  const introduce = ({ headers }: IncomingMessage) => JSON.stringify({ name, owner: headers["x-warren-owner"] });
  const server = createServer((request, response) => {
    state.requests++;
    response.writeHead(state.draining ? 503 : 200).end(introduce(request));
  });
  new WebSocketServer({ server, verifyClient: (_, decide) => decide(!state.draining, 503) }).on(
    "connection",
    (socket, request) => socket.send(introduce(request)),
  );
  const port = await freePort();
  await once(server.listen(port, "127.0.0.1"), "listening");
  const relay = await startRelay(`http://127.0.0.1:${port}`);
  cleanUps.push(() => server.close(), relay.close);
  return { name, host: "127.0.0.1", port: relay.port, state, relay };
}

type Backend = Awaited<ReturnType<typeof startBackend>>;
type Answer = { status: number; ray: string; name?: string; owner?: string };

const startBackends = (count: number, prefix = "w") =>
  Promise.all(Array.from({ length: count }, (_, index) => startBackend(`${prefix}${index}`)));

async function startBalancer(options: NginxOptions): Promise<NginxServer> {
  const nginx = await startNginx(options);
  cleanUps.push(nginx.stop);
  return nginx;
}

async function poll(nginx: NginxServer, path: string, query = "", headers = {}): Promise<Answer> {
  const [response] = await once(get(`${nginx.url}${path}?EIO=4&transport=polling${query}`, { headers }), "response");
  const body = (await response.toArray()).join("");
  const said = response.statusCode === 200 ? JSON.parse(body) : {};
  return { status: response.statusCode, ray: response.headers["x-warren-ray"], ...said };
}

/** The connection stays open, as a real one does. */
function upgrade(nginx: NginxServer, path: string, query = "", headers = {}): Promise<Answer> {
  return new Promise((resolve) => {
    const socket = new WebSocket(`${nginx.url}${path}?EIO=4&transport=websocket${query}`, { headers }).on(
      "error",
      () => {},
    );
    cleanUps.push(() => socket.terminate());
    const summary = ({ statusCode, headers }: any) => ({ status: statusCode, ray: headers["x-warren-ray"] });
    socket.on("unexpected-response", (_, response) => resolve(summary(response)));
    socket.on("upgrade", (response) =>
      socket.once("message", (data) => resolve({ ...summary(response), ...JSON.parse(String(data)) })),
    );
  });
}

const pathOf = (key: string) => `/${key.replace(":", "/")}/socket.io/`;
const addressOf = ({ port }: Backend) => `127.0.0.1:${port}`;
const kill = ({ relay }: Backend) => [relay.refuse(), relay.cut()];

async function expectPlacementIsCarriedOut(nginx: NginxServer, backends: Backend[]) {
  for (const key of PREFIX_KEYS) {
    const owner = backends.find(({ name }) => name === nginx.placement[key])!;
    const ray = `affinity ${key} ${addressOf(owner)}`;
    expect(await poll(nginx, pathOf(key))).toEqual({ status: 200, ray, name: owner.name, owner: owner.name });
  }
}

test("every key reaches the worker that the generator chose, also after a worker is added", async () => {
  const backends = await startBackends(17);
  const nginx = await startBalancer({ affinity: backends.slice(0, 16) });
  await expectPlacementIsCarriedOut(nginx, backends);
  await nginx.reload({ affinity: backends });
  await expectPlacementIsCarriedOut(nginx, backends);
});

test.each([poll, upgrade])("the default pool takes turns, and clears a forged owner (%p)", async (request) => {
  const nginx = await startBalancer({ affinity: await startBackends(1), default: await startBackends(2, "legacy") });
  const answers: Answer[] = [];
  for (let turn = 0; turn < 4; turn++)
    answers.push(await request(nginx, "/socket.io/", "", { "X-Warren-Owner": "w0" }));
  expect(answers.map(({ name }) => name)).toEqual(["legacy0", "legacy1", "legacy0", "legacy1"]);
  expect(answers.map(({ owner }) => owner)).toEqual(Array(4).fill(undefined));
  expect(answers[0].ray).toMatch(/^default 127\.0\.0\.1:\d+$/);
});

test.each([poll, upgrade])("a session stays with the worker that its id names (%p)", async (request) => {
  const backends = await Promise.all(["default", "include", "a", "a-b", "x".repeat(63)].map(startBackend));
  const nginx = await startBalancer({ affinity: backends });
  for (const { name } of backends) {
    for (const path of ["/socket.io/", "/w/4c/socket.io/"]) {
      expect(await request(nginx, path, `&sid=${name}.abc`)).toMatchObject({ name });
    }
  }
  expect(await request(nginx, "/w/4c/socket.io/", "&sid=gone.abc")).toMatchObject({ name: nginx.placement["w:4c"] });
});

describe.each([
  ["long-polling", poll],
  ["WebSocket", upgrade],
])("a %s handshake", (_, request) => {
  const path = "/w/4c/socket.io/";

  async function startCluster(options: Partial<NginxOptions> = {}) {
    const backends = await startBackends(4);
    const nginx = await startBalancer({ affinity: backends, ...options });
    const named = (name?: string) => backends.find((backend) => backend.name === name)!;
    return { nginx, backends, named, owner: named(nginx.placement["w:4c"]) };
  }

  test.each([
    ["dead", kill, {}],
    ["draining", (owner: Backend) => (owner.state.draining = true), {}],
    ["frozen", (owner: Backend) => owner.relay.freeze(), { handshakeTimeoutSeconds: 2 }],
  ])("goes to one other worker when the owner is %s", async (_, makeFault, options) => {
    const { nginx, owner, named } = await startCluster(options);
    makeFault(owner);
    const first = await request(nginx, path);
    expect(first.name).not.toBe(owner.name);
    expect(first).toMatchObject({
      owner: owner.name,
      ray: `affinity w:4c ${addressOf(owner)}, ${addressOf(named(first.name))}`,
    });
    expect((await request(nginx, path)).name).toBe(first.name);
  });

  test("returns to the owner for good once it is back", async () => {
    const { nginx, owner } = await startCluster();
    kill(owner);
    await request(nginx, path);
    owner.relay.accept();
    // When the owner's pause ends between a probe and its WebSocket, that one gets through and a new pause begins.
    let inARow = 0;
    await until(async () => (inARow = (await request(nginx, path)).name === owner.name ? inARow + 1 : 0) > 1);
    for (let turn = 0; turn < 5; turn++) expect((await request(nginx, path)).name).toBe(owner.name);
  });

  test("is tried twice at most, and a retry finds a live worker", async () => {
    const { nginx, owner, named } = await startCluster();
    owner.state.draining = true;
    const next = named((await poll(nginx, path)).name);
    // A reload forgets which workers failed.
    await nginx.reload();
    [owner, next].forEach(kill);
    expect(await request(nginx, path)).toEqual({
      status: 502,
      ray: `affinity w:4c ${addressOf(owner)}, ${addressOf(next)}`,
    });
    await until(async () => (await request(nginx, path)).name);
  });
});

test("the probe before a WebSocket handshake never reaches the application", async () => {
  const [backend] = await startBackends(1);
  const nginx = await startBalancer({ affinity: [backend], processes: 1 });
  for (let turn = 0; turn < 3; turn++) expect((await upgrade(nginx, "/w/00/socket.io/")).status).toBe(101);
  expect(backend.state.requests).toBe(0);
  expect(nginx.output()).not.toMatch(/\[(error|warn|alert)\]/);
});

test("a hot tenant's key is spread over k workers, each of which is told that it owns it", async () => {
  const tenant = 'hot"; } $x';
  const nginx = await startBalancer({ affinity: await startBackends(5), spread: [{ tenant, workers: 3 }] });
  const answers: Answer[] = [];
  for (let turn = 0; turn < 50; turn++) {
    answers.push(await poll(nginx, affinityPath(tenant)), await upgrade(nginx, affinityPath(tenant)));
  }
  const owners = answers[0].owner!.split(",");
  expect(owners).toHaveLength(3);
  expect(owners[0]).toBe(nginx.placement[routingKey(tenant)]);
  expect(new Set(answers.map(({ name }) => name))).toEqual(new Set(owners));
});

test.each(["/w/ZZ/socket.io/", "/w/4C/socket.io/", "/w/4/socket.io/", "/w/4c0/socket.io/", "/w/4c"])(
  "%s is refused with an explanation",
  async (path) => {
    const [backend] = await startBackends(1);
    const response = await fetch((await startBalancer({ affinity: [backend] })).url + path);
    expect([response.status, await response.text()]).toEqual([
      404,
      expect.stringContaining("two lower-case hex digits"),
    ]);
    expect(backend.state.requests).toBe(0);
  },
);

test.each([poll, upgrade])("a token in the URL stays out of the log of a failover (%p)", async (connect) => {
  const affinity = await startBackends(2);
  const nginx = await startBalancer({ affinity });
  const [withToken, without] = affinity.map(({ name }) => PREFIX_KEYS.find((key) => nginx.placement[key] === name)!);
  affinity[0].relay.refuse();
  expect(await connect(nginx, pathOf(withToken), "&token=hunter2")).toMatchObject({ name: affinity[1].name });
  affinity[1].relay.refuse();
  affinity[1].relay.cut();
  await poll(nginx, pathOf(without), "&mark=logged");
  await until(() => nginx.output().includes("mark=logged"));
  expect(nginx.output()).not.toContain("hunter2");
});

test("it terminates TLS", async () => {
  const folder = temporaryFolder('tls "test"');
  cleanUps.push(folder.remove);
  const tls = { cert: join(folder.path, "cert.pem"), key: join(folder.path, "key.pem") };
  const request =
    "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1";
  execFileSync("openssl", [...request.split(" "), "-out", tls.cert, "-keyout", tls.key], { stdio: "ignore" });
  const nginx = await startBalancer({ affinity: await startBackends(1), tls });
  const [response] = await once(
    getSecurely(`${nginx.url}/w/00/socket.io/`, { ca: readFileSync(tls.cert) }),
    "response",
  );
  expect(JSON.parse((await response.toArray()).join(""))).toEqual({ name: "w0", owner: "w0" });
});
