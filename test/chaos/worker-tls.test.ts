import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { startRabbitMq } from "../../src/stack";
import { until } from "../support/wait";
import { afterTest, clusterEnv, spawnWorker } from "../support/worker";

test("a worker reaches a broker that has a private CA and wants a client certificate, and says why when it cannot", async () => {
  const folder = mkdtempSync(join(tmpdir(), "warren-tls-"));
  afterTest(() => rmSync(folder, { recursive: true }));
  const [cert, key] = [join(folder, "cert.pem"), join(folder, "key.pem")];
  const openssl = (words: string) => execFileSync("openssl", words.split(" "), { cwd: folder, stdio: "ignore" });
  const request = "req -x509 -newkey rsa:2048 -nodes -days 1";
  openssl(`${request} -subj /CN=ca -out ca.pem -keyout ca-key.pem`);
  const leaf = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
  openssl(`${request} -subj /CN=warren -CA ca.pem -CAkey ca-key.pem ${leaf} -out cert.pem -keyout key.pem`);
  const ca = join(folder, "ca.pem");
  const config = "ssl_options.verify = verify_peer\nssl_options.fail_if_no_peer_cert = true";
  const broker = await startRabbitMq({ tls: { cert, key, ca }, config });
  afterTest(() => broker.stop());

  const env = clusterEnv({ AMQP_URL: broker.tlsUrl, AMQP_CERT_FILE: cert, AMQP_KEY_FILE: key });
  const trusting = await spawnWorker({ ...env, AMQP_CA_FILE: ca });
  expect(await trusting.readiness()).toMatchObject({ status: 200 });

  const wary = await spawnWorker(env, { waitUntilReady: false });
  await until(() => wary.output().includes("certificate"));
  expect(await wary.readiness()).not.toMatchObject({ status: 200 });
});
