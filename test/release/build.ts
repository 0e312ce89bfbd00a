// The latest release itself, built from git history, for the tests in test/chaos.
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { Server } from "socket.io";
import type * as today from "../../adapters";
import { PACKAGE_ROOT } from "../../src/package-root";
import type { Cluster, TestWorker } from "../support/cluster";
import { amqpUrl } from "../support/services";

export const RELEASE_FOLDER = execFileSync(process.execPath, [join(PACKAGE_ROOT, "scripts/build-release.mjs")], {
  encoding: "utf8",
}).trim();

const library: typeof today = jest.requireActual(RELEASE_FOLDER);

/** A logger that keeps its warnings. Without one, they would be printed. */
export function recordingLogger() {
  const warnings: { code: string; message: string }[] = [];
  const quiet = () => undefined;
  const warn = ({ code }: any, message: string) => void warnings.push({ code, message });
  return { warnings, logger: { debug: quiet, info: quiet, error: quiet, warn } };
}

const optionsFor = ({ exchange }: Cluster, options: any) => ({
  url: amqpUrl(),
  exchange,
  logger: recordingLogger().logger,
  ...options,
});

export const oldAdapter = (cluster: Cluster, options: any = {}) => library.createAdapter(optionsFor(cluster, options));

export function oldPublisher(cluster: Cluster, options: any = {}) {
  const publisher = library.createPublisher(optionsFor(cluster, options));
  cluster.defer(() => publisher.close());
  return publisher;
}

/** As `Cluster.worker`. It is the release's library, since on Node 24 its ready-made worker sees no client leave. */
export async function oldWorker(cluster: Cluster, options: any = {}, serverOptions: any = {}): Promise<TestWorker> {
  const adapter = oldAdapter(cluster, options);
  const http = createServer();
  const io = new Server(http, { adapter, ...serverOptions });
  io.use(async (socket, next) => {
    if (!socket.recovered) await socket.join(socket.handshake.auth.rooms ?? []);
    next();
  });
  cluster.defer(() => (setImmediate(() => http.closeAllConnections()), io.close()));
  await Promise.all([once(http.listen(0, "127.0.0.1"), "listening"), adapter.ready()]);
  return { io, adapter, url: `http://127.0.0.1:${(http.address() as AddressInfo).port}` } as TestWorker;
}
