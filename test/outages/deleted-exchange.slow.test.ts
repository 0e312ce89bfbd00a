import { serverSide, useCluster } from "../support/cluster";
import { probe, reaches, statusesOf } from "../support/outages";
import { until } from "../support/wait";

const cluster = useCluster();

async function start() {
  const worker = await cluster().worker();
  const client = await cluster().client(worker, ["acme"]);
  const publisher = cluster().publisher();
  await publisher.ready();
  return { worker, client, publisher, channel: await cluster().channel(), exchange: cluster().exchange };
}

test("a deleted exchange is rebuilt, the gap is reported, and the publisher hears of workers again", async () => {
  const { client, publisher, channel, exchange } = await start();
  await channel.deleteExchange(exchange);
  await until(() => client.gaps.length > 0);
  await probe(publisher, "acme", client);
  expect(client.gaps).toEqual(["broker-outage"]);

  const { id } = (await cluster().worker()).adapter.report();
  await until(() => publisher.workers().some((worker) => worker.id === id), "the publisher to hear the new worker");
});

test("a bind that closes the channel rebuilds the queue, and the join holds", async () => {
  const { worker, client, publisher, channel, exchange } = await start();
  const statuses = statusesOf(worker.adapter);
  await channel.deleteExchange(exchange);
  await serverSide(worker, client).join("cold");
  await until(() => client.gaps.length > 0);
  await reaches(worker.adapter, "ready");
  expect(statuses[0].error!.message).toMatch(/NOT.FOUND/);
  await probe(publisher, "cold", client);
  await probe(publisher, "acme", client);
});

test("traffic on a key bound since does not hide that the other bindings went with the exchange", async () => {
  const { worker, client, publisher, channel, exchange } = await start();
  await Promise.all([channel.deleteExchange(exchange), channel.assertExchange(exchange, "direct")]);
  await serverSide(worker, client).join("busy");
  await until(async () => {
    await publisher.to("busy").emit("noise");
    return client.gaps.length > 0;
  }, "the worker to notice");
  await probe(publisher, "acme", client);
});
