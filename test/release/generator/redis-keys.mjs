import { isUtf8 } from "node:buffer";

const CONTROL_CHARACTER = /[^\n\P{Cc}]/u;

const textOrBytes = (bytes) =>
  isUtf8(bytes) && !CONTROL_CHARACTER.test(bytes.toString()) ? bytes.toString() : { base64: bytes.toString("base64") };
const mapValues = (object, change) => Object.fromEntries(Object.entries(object).map(([k, v]) => [k, change(v)]));

const READERS = {
  string: async (redis, key) => textOrBytes(await redis.getBuffer(key)),
  hash: async (redis, key) => mapValues(await redis.hgetallBuffer(key), textOrBytes),
  set: async (redis, key) => (await redis.smembers(key)).sort(),
  async zset(redis, key) {
    const members = await redis.zrange(key, 0, -1);
    return Promise.all(members.map(async (member) => [member, Number(await redis.zscore(key, member))]));
  },
  async stream(redis, key) {
    const entries = await redis.xrangeBuffer(key, "-", "+");
    return entries.map(([id, fields]) => [id.toString(), ...fields.map(textOrBytes)]);
  },
};

/** A cluster's keys, without the exchange's name. They are values and not dumps, so that any Redis can load them. */
export async function readKeys({ redis, exchange }) {
  const keys = {};
  const servers = redis.isCluster ? redis.nodes("master") : [redis];
  const names = await Promise.all(servers.map((server) => server.keys(`${exchange}:*`)));
  for (const key of names.flat().sort()) {
    const type = await redis.type(key);
    if (type === "none") continue;
    keys[key.slice(exchange.length)] = { type, ttlMs: await redis.pttl(key), value: await READERS[type](redis, key) };
  }
  return { takenAt: Date.now(), keys };
}
