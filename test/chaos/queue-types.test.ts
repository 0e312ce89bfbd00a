import { spawn } from "node:child_process";
import { join } from "node:path";
import { startRabbitMq, type RabbitMqNode } from "../../src/stack";
import { dataUntil, embedGateway, message, numbers, openChannel } from "../support/gateway";
import { startRelay } from "../support/relay";
import { redisUrl } from "../support/services";
import { nextEvent, until } from "../support/wait";
import { afterTest, clusterEnv, connectAs, embedWorker } from "../support/worker";

/** RabbitMQ 4 drops a quorum queue's message after 21, unless the queue has a limit of its own. */
const DELIVERIES = 25;
const INGEST = { "x-single-active-consumer": true, "x-max-length-bytes": 2 ** 30, "x-overflow": "reject-publish" };
const DEAD = { "x-max-length": 10_000, "x-max-length-bytes": 2 ** 26 };
const QUORUM = { "x-queue-type": "quorum", "x-delivery-limit": 2 ** 31 - 1 };

let broker: RabbitMqNode;

const setDefaultType = (type: string) => broker.ctl("update_vhost_metadata", "/", "--default-queue-type", type);

beforeAll(async () => {
  broker = await startRabbitMq();
  await setDefaultType("quorum");
  await broker.ctl("add_user", "app", "secret");
  await broker.ctl("set_permissions", "app", "^test-", "^test-", "^test-");
});
afterAll(() => broker?.stop());

async function start() {
  const env = clusterEnv({ AMQP_URL: broker.url.replace("//", "//app:secret@") });
  const [channel, queue] = [await openChannel(broker.url), `${env.AMQP_EXCHANGE}.ingest`];
  return {
    env,
    channel,
    queue,
    client: await connectAs((await embedWorker(env)).url),
    async put(...bodies: unknown[]) {
      for (const body of bodies) channel.sendToQueue(queue, Buffer.from(JSON.stringify(body)), { persistent: true });
      await channel.waitForConfirms();
    },
    /** As the earlier releases did, which named a type only for `INGEST_QUEUE_TYPE=quorum`. */
    async declareAsBefore(type = {}) {
      await channel.assertQueue(queue, { arguments: { ...INGEST, ...type } });
      await channel.assertQueue(`${queue}.dead`, { arguments: { ...DEAD, ...type } });
    },
  };
}

/** The type of each queue of one cluster, by the rest of its name. */
async function typesOf({ AMQP_EXCHANGE }: Record<string, string | undefined>): Promise<Record<string, string>> {
  const queues = JSON.parse(await broker.ctl("list_queues", "name", "type", "--formatter", "json"));
  const own = queues.filter(({ name }) => name.startsWith(`${AMQP_EXCHANGE}.`));
  return Object.fromEntries(own.map(({ name, type }) => [name.slice(AMQP_EXCHANGE!.length + 1), type]));
}

describe("on a vhost whose default queue type is quorum", () => {
  test.each([
    ["a new classic queue", "classic", undefined],
    ["a new quorum queue", "quorum", undefined],
    ["a quorum queue that an earlier release asked for", "quorum", QUORUM],
    ["a quorum queue that an earlier release got by default", "classic", {}],
    ["a quorum queue that an earlier release got by default, and is now asked for", "quorum", {}],
  ])("%s keeps its messages, however often a gateway takes them and goes", async (_name, INGEST_QUEUE_TYPE, before) => {
    const { env, channel, queue, client, put, declareAsBefore } = await start();
    if (before) await declareAsBefore(before);
    const [toBroker, toRedis] = [await startRelay(env.AMQP_URL!), await startRelay(redisUrl())];
    afterTest(() => Promise.all([toBroker.close(), toRedis.close()]));
    // With the log required and out of reach, the gateway can take messages but not pass them on.
    toRedis.refuse();
    const links = { AMQP_URL: toBroker.url, REDIS_URL: toRedis.url, REPLAY_REQUIRE_LOG: "true" };
    // The small limit splits the messages into several batches, of which the first is held up.
    const gateway = await embedGateway({ ...env, ...links, INGEST_QUEUE_TYPE, MAX_BODY_BYTES: "200" });
    await put(...numbers(20).map((n) => message(n)));

    const holdUps = () => gateway.log().split("held up").length - 1;
    for (const delivery of numbers(DELIVERIES, 1)) {
      await until(() => holdUps() >= delivery);
      toBroker.cut();
    }
    await gateway.close();

    await embedGateway({ ...env, INGEST_QUEUE_TYPE });
    await put("bad", message("last"));
    const firstCopies = [...new Set(await dataUntil(client, "last"))];
    // Only a queue with the broker's delivery limit has its messages moved to the end, which may change their order.
    const isLimited = before && !("x-delivery-limit" in before);
    if (isLimited) expect(new Set(firstCopies)).toEqual(new Set([...numbers(20), "last"]));
    else expect(firstCopies).toEqual([...numbers(20), "last"]);
    expect(String((await until(() => channel.get(`${queue}.dead`, { noAck: true }))).content)).toBe('"bad"');
  });

  test("every queue of a worker and a gateway is classic", async () => {
    const { env } = await start();
    await embedGateway(env);
    const types = await typesOf(env);
    expect(Object.keys(types).join()).toMatch(/worker\./);
    expect(types).toMatchObject({ ingest: "classic", "ingest.dead": "classic" });
    expect(new Set(Object.values(types))).toEqual(new Set(["classic"]));
  });

  test("the classic queues that an earlier release got before that was the default still open", async () => {
    const { env, channel, queue, client, put, declareAsBefore } = await start();
    await setDefaultType("classic");
    await declareAsBefore().finally(() => setDefaultType("quorum"));
    await put("bad", message("waiting"));
    await embedGateway(env);
    expect(await dataUntil(client, "waiting")).toEqual(["waiting"]);
    expect((await channel.checkQueue(`${queue}.dead`)).messageCount).toBe(1);
  });

  test("a classic queue is not taken for the quorum queue that is asked for", async () => {
    const { env, declareAsBefore } = await start();
    await declareAsBefore({ "x-queue-type": "classic" });
    const gateway = await embedGateway({ ...env, INGEST_QUEUE_TYPE: "quorum" }, { waitUntilReady: false });
    await until(async () => /inequivalent arg 'x-queue-type'/.test((await gateway.call("/readyz")).body.reason));
  });

  test.each([
    ["makes a classic queue", false, "classic"],
    ["opens the queue that it got by default before", true, "quorum"],
  ])("the example consumer %s", async (_name, ranBefore, type) => {
    const env = clusterEnv({ AMQP_URL: broker.url });
    const channel = await openChannel(broker.url);
    if (ranBefore) await channel.assertQueue(`${env.AMQP_EXCHANGE}.inbound.example`, { maxLength: 100_000 });
    const example = spawn(process.execPath, [join(__dirname, "../../examples/consume-client-events.mjs")], { env });
    afterTest(() => example.kill());
    expect(String(await nextEvent(example.stdout, "data"))).toContain("Listening");
    expect(await typesOf(env)).toEqual({ "inbound.example": type });
  });
});
