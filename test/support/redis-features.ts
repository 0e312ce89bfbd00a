import { attachPresence, createRevocations } from "../../adapters";
import { range, type Cluster } from "./cluster";
import { drop, RECOVERY, resumableClient, resume, settled } from "./resuming";

export interface RedisAccess {
  redisUrl: string;
  redisTls?: object;
}

/** Replay, presence and revocation all work with these options. */
export async function checkRedisFeatures(cluster: Cluster, options: RedisAccess): Promise<void> {
  const worker = await cluster.worker(options, RECOVERY);
  const shared = { ...options, exchange: cluster.exchange };
  const [presence, revocations] = [attachPresence(worker.io, shared), createRevocations(shared)];
  cluster.defer(() => Promise.all([presence.close(), revocations.close()]));
  const rooms = range(30).map((n) => `room-${n}`);
  const client = await resumableClient(cluster, worker, ["acme", ...rooms]);
  for (const room of rooms) expect(await presence.count(room)).toEqual({ sockets: 1, users: 0 });
  drop(client);
  expect(await cluster.publisher(options).to("acme").emit("e", "missed")).toEqual({ logged: true });
  expect(await resume(client, worker)).toBe(true);
  expect(await settled(client, worker, "acme")).toEqual(["missed"]);
  await revocations.revoke({ tenant: "acme", sub: "ann" });
  expect(await revocations.isRevoked({ tenant: "acme", sub: "ann" })).toBe(true);
}
