import { setTimeout as sleep } from "node:timers/promises";
import { type RabbitMqNode, startRabbitMq } from "../../src/stack";
import { dataUntil, embedGateway, message, numbers, openChannel } from "../support/gateway";
import { redisUrl } from "../support/services";
import { until } from "../support/wait";
import { afterTest, clusterEnv, connectAs, embedWorker } from "../support/worker";

let broker: RabbitMqNode;
beforeAll(async () => void (broker = await startRabbitMq()));
afterAll(() => broker?.stop());

describe("the gateway and a real broker's faults", () => {
  test("a memory alarm gives 503s, failed acks and a named problem, and its end clears them", async () => {
    const env = clusterEnv({ AMQP_URL: broker.url, INBOUND_EVENTS: "vote", CONFIRM_TIMEOUT_MS: "1000" });
    const [gateway, worker] = await Promise.all([embedGateway(env), embedWorker(env)]);
    const client = await connectAs(worker.url);
    const publish = (data: string) => gateway.call("/v1/publish", message(data));
    const problems = async () => (await gateway.call("/v1/cluster")).body.problems.map(({ code }) => code);

    afterTest(() => broker.ctl("set_vm_memory_high_watermark", "0.4"));
    await broker.ctl("set_vm_memory_high_watermark", "0");
    await until(async () => (await problems()).includes("BROKER_BLOCKED"), "the alarm to show without any traffic");
    expect(await publish("refused")).toMatchObject({ status: 503, body: { message: expect.stringMatching(/alarm/) } });
    expect(await client.emitWithAck("vote", 1)).toMatchObject({ ok: false, code: "NOT_CONFIRMED" });
    expect(await problems()).toEqual(["BROKER_BLOCKED"]);

    await broker.ctl("set_vm_memory_high_watermark", "0.4");
    await until(async () => (await problems()).length === 0);
    await publish("end");
    expect(await dataUntil(client, "end")).toEqual(["end"]);
    expect(await client.emitWithAck("vote", 2)).toMatchObject({ code: "NO_QUEUE_BOUND" });
  });

  test("the ingest queue waits out an alarm, so that the log does not deliver an event at each attempt", async () => {
    const env = clusterEnv({ AMQP_URL: broker.url, REDIS_URL: redisUrl(), PUBLISH_TIMEOUT_MS: "300" });
    await (await embedGateway(env)).close();
    const client = await connectAs((await embedWorker(env)).url);
    const channel = await openChannel(broker.url);
    const enqueue = (data: string) =>
      channel.sendToQueue(`${env.AMQP_EXCHANGE}.ingest`, Buffer.from(JSON.stringify(message(data))));
    // It is the queue's one active consumer, and keeps the message from the gateway until its channel closes.
    const holder = await openChannel(broker.url);
    await holder.consume(`${env.AMQP_EXCHANGE}.ingest`, () => {});
    const gateway = await embedGateway(env);
    enqueue("held");
    await channel.waitForConfirms();

    afterTest(() => broker.ctl("set_vm_memory_high_watermark", "0.4"));
    await broker.ctl("set_vm_memory_high_watermark", "0");
    await until(async () => (await gateway.call("/v1/cluster")).body.gateway.broker === "blocked");
    await holder.close();
    // The window in which several attempts would time out.
    await sleep(2000);
    await broker.ctl("set_vm_memory_high_watermark", "0.4");
    enqueue("end");
    expect(await dataUntil(client, "end")).toEqual(["held", "end"]);
  });

  test("persistent messages on the ingest queue survive a restart with no gateway running", async () => {
    const env = clusterEnv({ AMQP_URL: broker.url, REDIS_URL: redisUrl() });
    await (await embedGateway(env)).close();
    const channel = await openChannel(broker.url);
    for (const n of numbers(100)) {
      channel.sendToQueue(`${env.AMQP_EXCHANGE}.ingest`, Buffer.from(JSON.stringify(message(n))), { persistent: true });
    }
    await channel.waitForConfirms();

    await broker.restart();
    const client = await connectAs((await embedWorker(env)).url);
    await embedGateway(env);
    expect(await dataUntil(client, 99)).toEqual(numbers(100));
  });
});
