import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { range, serverSide, useCluster } from "../support/cluster";
import { KIB, MIB, probe, relayTo, valuesOf } from "../support/outages";
import { nextEvent, until } from "../support/wait";

const cluster = useCluster();
/** Random, so that polling's compression does not make it small. */
const CHUNK = randomBytes(48 * KIB).toString("base64");

describe.each(["websocket", "polling"])("over %s", (transport) => {
  const transports = [transport];

  async function readerBehindRelay(options = {}) {
    const worker = await cluster().worker(options, { httpCompression: false });
    const relay = await relayTo(cluster(), worker.url);
    const reader = await cluster().client(relay, ["acme"], { transports });
    return { worker, relay, reader, socket: serverSide(worker, reader), publisher: cluster().publisher() };
  }

  test("a client that stops reading in a busy room is evicted, and no event waits for it", async () => {
    const { worker, relay, socket, publisher } = await readerBehindRelay();
    const healthy = await cluster().client(worker, ["acme"]);
    relay.freeze();
    let sent = 0;
    // In lockstep, so that a single event held up by the stalled client would stop the test.
    await until(async () => {
      const arrived = nextEvent(healthy.socket, "n");
      await publisher.to("acme").emit("n", sent++, CHUNK);
      await arrived;
      return socket.disconnected;
    }, "the eviction");
    expect(sent * CHUNK.length).toBeGreaterThan(MIB);
    expect(valuesOf(healthy, "n")).toEqual(range(sent));
    expect(await worker.metric("warren_evictions_total")).toBe(1);
  });

  test("a healthy client is not evicted by a burst of 16 times the limit", async () => {
    const { worker, reader, publisher } = await readerBehindRelay();
    for (const n of range(256)) void publisher.to("acme").emit("n", n, CHUNK);
    await probe(publisher, "acme", reader);
    expect(valuesOf(reader, "n")).toEqual(range(256));
    expect(await worker.metric("warren_evictions_total")).toBe(0);
  });

  test("nor is one whose network takes a second to start on the burst", async () => {
    const { worker, relay, reader, publisher } = await readerBehindRelay();
    relay.freeze();
    setTimeout(() => relay.thaw(), 1300);
    for (const n of range(256)) worker.io.local.to("acme").emit("n", n, CHUNK);
    await until(() => reader.events.length === 256 || reader.socket.disconnected);
    expect(await worker.metric("warren_evictions_total")).toBe(0);
    await probe(publisher, "acme", reader);
  });
});

test("7 MB reach a client that reads without pause at 300 kB/s", async () => {
  const worker = await cluster().worker();
  const throttle = createServer((client) => {
    const upstream = connect(Number(new URL(worker.url).port), "127.0.0.1");
    client.on("error", () => undefined).pipe(upstream.on("error", () => undefined));
    const timer = setInterval(() => client.write(upstream.read(Math.min(upstream.readableLength, 15_000)) ?? ""), 50);
    client.on("close", () => (clearInterval(timer), upstream.destroy()));
    upstream.on("readable", () => undefined).on("close", () => client.destroy());
  });
  await once(throttle.listen(0, "127.0.0.1"), "listening");
  cluster().defer(() => void throttle.close());
  const reader = await cluster().client({ url: `http://127.0.0.1:${(throttle.address() as any).port}` });
  serverSide(worker, reader).emit("file", "x".repeat(7_000_000));
  await until(() => reader.events.length > 0 || reader.socket.disconnected, "the event", 90_000);
  expect(reader.values()[0]).toHaveLength(7_000_000);
});
