import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createPresence } from "../../adapters";
import { freePort, startRedis } from "../../src/stack";
import { ask } from "../../src/stack/redis-topologies";
import { range, useCluster } from "../support/cluster";
import { recordingLogger } from "../support/outages";
import { checkRedisFeatures } from "../support/redis-features";
import { until } from "../support/wait";

const cluster = useCluster();
const folder = mkdtempSync(join(tmpdir(), "warren-tls-"));
/** Each certificate holds this one name, and is its own authority. */
const NAMES = { host: "DNS:localhost", address: "IP:127.0.0.1", stranger: "DNS:stranger.invalid" };
type Certificate = keyof typeof NAMES;
const SLOTS = 16_384;
let ca: string[];

beforeAll(() => {
  ca = Object.entries(NAMES).map(([file, name]) => {
    const request = `req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=${file}`;
    const output = `-addext subjectAltName=${name} -keyout ${file}.key -out ${file}.pem`;
    execFileSync("openssl", `${request} ${output}`.split(" "), { cwd: folder, stdio: "pipe" });
    return readFileSync(join(folder, `${file}.pem`), "utf8");
  });
});
afterAll(() => rmSync(folder, { recursive: true }));

/** A server with a second port, for TLS. */
async function startTlsRedis(certificate: Certificate, config: string[] = [], args: string[] = []) {
  const [tlsPort, file] = [await freePort(), join(folder, certificate)];
  const tls = [`tls-port ${tlsPort}`, `tls-cert-file ${file}.pem`, `tls-key-file ${file}.key`, "tls-auth-clients no"];
  const server = await startRedis({ config: [...tls, ...config], args });
  cluster().defer(() => server.stop());
  return { url: server.url, port: server.port, tlsPort };
}

/** A cluster of a first node that holds no slots, and a second that holds all. Returns the first one's TLS port. */
async function startTlsCluster(first: Certificate, second: Certificate, announces: "ip" | "hostname") {
  const startNode = async (certificate: Certificate) => {
    const busPort = await freePort();
    const names = ["cluster-announce-hostname localhost", `cluster-preferred-endpoint-type ${announces}`];
    const config = ["cluster-enabled yes", `cluster-port ${busPort}`, "cluster-announce-ip 127.0.0.1", ...names];
    const node = await startTlsRedis(certificate, config);
    // Redis 7.0 tells TLS clients the plain port while the nodes talk to each other without TLS.
    await ask(node, "CONFIG", "SET", "cluster-announce-port", node.tlsPort);
    return { ...node, busPort };
  };
  const [seed, shard] = await Promise.all([startNode(first), startNode(second)]);
  await ask(shard, "CLUSTER", "ADDSLOTSRANGE", 0, SLOTS - 1);
  await ask(seed, "CLUSTER", "MEET", "127.0.0.1", shard.port, shard.busPort);
  await until(async () => String(await ask(seed, "CLUSTER", "SLOTS")).includes("localhost"));
  for (const node of [seed, shard])
    await until(async () => /state:ok/.test(String(await ask(node, "CLUSTER", "INFO"))));
  return seed.tlsPort;
}

/** A Sentinel that announces its primary by IP address. Returns its TLS port. */
async function startTlsSentinel(ofPrimary: Certificate) {
  const primary = await startTlsRedis(ofPrimary);
  const trust = ["tls-replication yes", `tls-ca-cert-file ${join(folder, ofPrimary)}.pem`];
  const config = [...trust, `sentinel monitor main 127.0.0.1 ${primary.tlsPort} 1`];
  return (await startTlsRedis("host", config, ["--sentinel"])).tlsPort;
}

const clusterUrl = async (host: string, ...nodes: Parameters<typeof startTlsCluster>) =>
  `rediss+cluster://${host}:${await startTlsCluster(...nodes)}`;
const sentinelUrl = async (ofPrimary: Certificate) =>
  `rediss+sentinel://localhost:${await startTlsSentinel(ofPrimary)}/main`;

test.each([
  [
    "a node that is announced by address and certified for the URL's host",
    () => clusterUrl("localhost", "host", "host", "ip"),
  ],
  ["a node that is announced by address and certified for it", () => clusterUrl("localhost", "host", "address", "ip")],
  [
    "a node that is announced by name and certified for it",
    () => clusterUrl("127.0.0.1", "address", "host", "hostname"),
  ],
  ["Sentinel's primary, announced by address and certified for the URL's host", () => sentinelUrl("host")],
])("TLS works with %s", async (_name, url) => {
  await checkRedisFeatures(cluster(), { redisUrl: await url(), redisTls: { ca } });
});

test.each([
  ["a cluster's node", () => clusterUrl("localhost", "host", "stranger", "ip")],
  ["Sentinel's primary", () => sentinelUrl("stranger")],
])("%s that is certified for another name is refused, and the log and each call say why", async (_name, url) => {
  const { logger, lines } = recordingLogger();
  const presence = createPresence({ redisUrl: await url(), redisTls: { ca }, logger });
  cluster().defer(() => presence.close());
  const cause = /certificate.*127\.0\.0\.1.*localhost.*stranger\.invalid/;
  await until(async () => cause.test(await presence.count("acme").catch(String)));
  for (const n of range(5)) await expect(presence.count(n)).rejects.toThrow(cause);
  expect(lines.filter(({ msg }) => cause.test(msg))).toMatchObject([{ code: "REDIS_UNAVAILABLE" }]);
});

test("a name that the application gives is the only one that is checked", async () => {
  const redisUrl = await clusterUrl("localhost", "host", "host", "ip");
  const presence = createPresence({ redisUrl, redisTls: { ca, servername: "stranger.invalid" } });
  cluster().defer(() => presence.close());
  await until(async () => /stranger\.invalid.*altnames/.test(await presence.count("acme").catch(String)));
});
