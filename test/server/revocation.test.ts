import { createRevocations } from "../../adapters";
import { startRelay } from "../support/relay";
import { redisUrl } from "../support/services";
import { nextEvent, until } from "../support/wait";
import { afterTest, clusterEnv, connected, embedWorker, openClient, tokenFor } from "../support/worker";

const REFUSED = { data: { code: "TOKEN_REVOKED" } };
const UNCONFIRMED = "warren_revocation_checks_failed_total";

/** The workers reach Redis through a relay, and the backend that revokes does not. */
async function setUp() {
  const redis = await startRelay(redisUrl());
  afterTest(() => redis.close());
  const env = clusterEnv({ REDIS_URL: redis.url });
  const backend = createRevocations({ redisUrl: redisUrl(), exchange: env.AMQP_EXCHANGE });
  afterTest(() => backend.close());
  const [ann, bob] = [await tokenFor(), await tokenFor({ sub: "bob" })];
  return { redis, env, ann, bob, revokeAnn: () => backend.revoke({ tenant: "acme", sub: "ann" }) };
}

const connect = ({ url }: { url: string }, token: string) => connected(openClient(url, { auth: { token } }));

test("while Redis is frozen, every worker refuses a user who was revoked just before, and admits the others", async () => {
  const { redis, env, ann, bob, revokeAnn } = await setUp();
  const workers = [await embedWorker(env), await embedWorker(env)];
  await revokeAnn();
  redis.freeze();
  afterTest(() => redis.thaw());
  for (const worker of workers) {
    await expect(connect(worker, ann)).rejects.toMatchObject(REFUSED);
    await connect(worker, bob);
    const renewed = await connect(worker, await tokenFor());
    expect(await renewed.emitWithAck("warren:token", ann)).toMatchObject({ ok: false, code: "TOKEN_REVOKED" });
  }
});

test("a worker that starts during an outage asks the others", async () => {
  const { redis, env, ann, bob, revokeAnn } = await setUp();
  await embedWorker(env);
  await revokeAnn();
  redis.refuse();
  redis.cut();
  const newcomer = await embedWorker(env);
  await expect(connect(newcomer, ann)).rejects.toMatchObject(REFUSED);
  await connect(newcomer, bob);
});

test("a worker that alone is cut off from Redis refuses a user who is revoked meanwhile", async () => {
  const { redis, env, ann, bob, revokeAnn } = await setUp();
  await embedWorker({ ...env, REDIS_URL: redisUrl() });
  const worker = await embedWorker(env);
  redis.refuse();
  redis.cut();
  await revokeAnn();
  await expect(connect(worker, ann)).rejects.toMatchObject(REFUSED);
  await connect(worker, bob);
});

test("whoever nobody could check is checked again once Redis is back", async () => {
  const { redis, env, ann, bob, revokeAnn } = await setUp();
  await revokeAnn();
  redis.refuse();
  const worker = await embedWorker(env);
  const [revoked, other] = [await connect(worker, ann), await connect(worker, bob)];
  const switched = await connect(worker, await tokenFor());
  expect(await switched.emitWithAck("warren:token", ann)).toEqual({ ok: true });
  expect(await worker.metric(UNCONFIRMED)).toBe(4);

  redis.accept();
  const reasons = await Promise.all([revoked, switched].map((client) => nextEvent(client, "disconnect")));
  expect(reasons).toEqual(["io server disconnect", "io server disconnect"]);
  await until(async () => (await worker.metric("warren_sockets_unconfirmed")) === 0);
  expect([other.connected, await worker.metric(UNCONFIRMED)]).toEqual([true, 4]);
});

test("so is a user who was revoked while the only worker was cut off", async () => {
  const { redis, env, ann, revokeAnn } = await setUp();
  const worker = await embedWorker(env);
  redis.refuse();
  redis.cut();
  await revokeAnn();
  const client = await connect(worker, ann);
  redis.accept();
  expect(await nextEvent(client, "disconnect")).toBe("io server disconnect");
});
