// Puts the samples where their release left them.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import type { Cluster, TestClient } from "../support/cluster";
import { inspectRedis } from "../support/resuming";
import { redisClusterUrl, redisUrl } from "../support/services";
import { until } from "../support/wait";

export const LATEST = "ac4ec0d";
export const RELEASES = ["35e4de5", LATEST];

/** For `describe.each`: each folder of samples from Redis, with the form of Redis that they load into. */
export const LATEST_IN_REDIS: [folder: string, url: () => string][] = [
  [`${LATEST}/single`, redisUrl],
  [`${LATEST}/cluster`, redisClusterUrl],
];
export const ALL_IN_REDIS: typeof LATEST_IN_REDIS = [["35e4de5/single", redisUrl], ...LATEST_IN_REDIS];

export const samplePath = (name: string) => join(__dirname, "samples", `${name}.json`);
export const sample = (name: string) => JSON.parse(readFileSync(samplePath(name), "utf8"));

/** The client's events, once a last one has shown that no more will come. */
export async function allEvents(publisher: any, { events }: TestClient): Promise<any[][]> {
  await publisher.emit("end");
  await until(() => events.at(-1)?.[0] === "end", "the last event");
  return events.splice(0).slice(0, -1);
}

const bytesOf = (value: any) => (typeof value === "string" ? value : Buffer.from(value.base64, "base64"));

/** The sorted sets whose scores hold a time at which something ends. */
const SCORED_BY_TIME = /:(presence:leases|history:rooms|history:byKey)$/;

/** Loads keys as if they had been written just now, and to this very Redis. */
export async function loadKeys(cluster: Cluster, url: string, { takenAt, keys }: any): Promise<void> {
  const redis = inspectRedis(cluster, url);
  const elapsedMs = Date.now() - takenAt;
  for (const [name, { type, ttlMs, value }] of Object.entries<any>(keys)) {
    const key = cluster.exchange + name;
    // A kept event starts with the time at which it expires.
    const fieldOf = (stored: any) =>
      name.includes(":history:events:")
        ? stored.replace(/^\d+(?=\n)/, (expiry: string) => Number(expiry) + elapsedMs)
        : bytesOf(stored);
    if (type === "string") await redis.set(key, bytesOf(value));
    if (type === "set") await redis.sadd(key, value);
    if (type === "hash") for (const field in value) await redis.hset(key, field, fieldOf(value[field]));
    if (type === "stream") for (const [id, ...fields] of value) await redis.xadd(key, id, ...fields.map(bytesOf));
    const shift = SCORED_BY_TIME.test(name) ? elapsedMs : 0;
    if (type === "zset") for (const [member, score] of value) await redis.zadd(key, score + shift, member);
    // Another run of Redis would mean a restart, after which no offset holds.
    if (name.endsWith(":state") && value.run)
      await redis.hset(key, "run", /run_id:(\w+)/.exec(await redis.info("server"))![1]);
    if (ttlMs > 0) await redis.pexpire(key, ttlMs);
  }
}
