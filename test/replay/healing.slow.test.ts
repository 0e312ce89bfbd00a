import { range, useCluster } from "../support/cluster";
import { startRelay } from "../support/relay";
import { FaultyBus, RECOVERY, resumableClient } from "../support/resuming";
import { amqpUrl, EACH_REDIS } from "../support/services";
import { nextEvent, until } from "../support/wait";

describe.each(EACH_REDIS)("%s", (_form, redisUrl) => {
  const cluster = useCluster(() => ({ redisUrl: redisUrl() }));

  async function relayToBroker() {
    const relay = await startRelay(amqpUrl());
    cluster().defer(() => relay.close());
    return relay;
  }

  test("a worker that is cut off from the broker keeps delivering from the log, commands included, with no gap", async () => {
    const relay = await relayToBroker();
    const worker = await cluster().worker({ url: relay.url }, RECOVERY);
    const client = await resumableClient(cluster(), worker, ["acme"]);
    const revoked = await resumableClient(cluster(), worker, ["acme/@eve"]);
    const publisher = cluster().publisher();
    const disconnected = nextEvent(revoked.socket, "disconnect");
    for (const n of range(300)) {
      if (n === 100) {
        relay.refuse();
        relay.cut();
        void publisher.in("acme/@eve").disconnectSockets();
      }
      if (n === 200) relay.accept();
      await publisher.to("acme").emit("e", n);
    }
    await until(() => worker.adapter.status().state === "ready");
    await publisher.to("acme").emit("e", 300);
    await client.received(301);
    expect(client.values()).toEqual(range(301));
    expect(await disconnected).toBe("io server disconnect");
    expect(client.gaps).toEqual([]);
  });

  test.each([
    ["is filled from the log", {}, false],
    ["is reported when the log has been trimmed", { logMaxBytes: 100_000 }, true],
  ])("what an overflowing queue dropped %s", async (_name, options, isTold) => {
    const relay = await relayToBroker();
    const redisRelay = await startRelay(redisUrl());
    cluster().defer(() => redisRelay.close());
    const worker = await cluster().worker({
      url: relay.url,
      redisUrl: redisRelay.url,
      maxQueueBytes: 10_000,
      heartbeatSeconds: 60,
      // A join that gave up on a busy broker would leave the queue unbound, with nothing to overflow it.
      joinTimeoutMs: 60_000,
    });
    const client = await cluster().client(worker, ["acme"]);
    const publisher = cluster().publisher({ lingerMs: 0, ...options });
    relay.freeze();
    if (isTold) redisRelay.freeze();
    for (const n of range(500)) await publisher.to("acme").emit("e", n, "x".repeat(1000));
    redisRelay.thaw();
    relay.thaw();
    await until(() => client.values().includes(499));
    await until(() => worker.metric("warren_dropped_total", { reason: "queue-overflow" }));
    if (isTold) await until(() => client.gaps.length > 0);
    else expect([client.values(), client.gaps]).toEqual([range(500), []]);
  });

  test("an event whose publisher died between the append and the publish arrives, with or without a later one", async () => {
    const relay = await relayToBroker();
    const client = await cluster().client(await cluster().worker(), ["acme"]);
    const doomed = cluster().publisher({ url: relay.url, publishTimeoutMs: 100 });
    const healthy = cluster().publisher();
    await doomed.ready();
    relay.refuse();
    relay.cut();

    await expect(doomed.to("acme").emit("e", 0)).rejects.toMatchObject({ code: "PUBLISH_TIMEOUT" });
    await healthy.to("acme").emit("e", 1);
    await client.received(2);
    void doomed.to("acme").emit("e", 2);
    await client.received(3);
    // Only a single Redis has one order for different senders.
    const values = redisUrl().includes("+cluster")
      ? [...client.values().slice(0, 2).sort(), client.values()[2]]
      : client.values();
    expect([values, client.gaps]).toEqual([[0, 1, 2], []]);
  });

  test("messages that arrive backwards are delivered in order: neither an event to everyone nor a command overtakes", async () => {
    const bus = new FaultyBus();
    const client = await cluster().client(await cluster().worker({ bus }), ["acme", "globex"]);
    const one = cluster().publisher({ bus });
    // Only a single Redis has one order for different senders.
    const two = redisUrl().includes("+cluster") ? one : cluster().publisher({ bus });
    const late: (() => void)[] = [];
    bus.meddle = (deliver) => void late.unshift(deliver);
    const disconnected = nextEvent(client.socket, "disconnect");

    await one.to("acme").emit("e", 0);
    await two.to("globex").emit("e", 1);
    await two.to("acme").emit("e", 2);
    await one.emit("e", 3);
    await two.in("globex").disconnectSockets();
    for (const deliver of late) deliver();

    await disconnected;
    expect(client.values()).toEqual([0, 1, 2, 3]);
  });

  test("a socket does not get what was logged for its room before it joined", async () => {
    const worker = await cluster().worker();
    const publisher = cluster().publisher();
    await publisher.to("acme").emit("e", "before");
    const client = await cluster().client(worker, ["acme"]);
    await publisher.to("acme").emit("e", "after");
    expect(await client.received(1)).toEqual([["e", "after"]]);
  });
});
