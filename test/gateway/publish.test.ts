import { connect } from "node:net";
import { text } from "node:stream/consumers";
import { gzipSync } from "node:zlib";
import { API_KEY, dataUntil, embedGateway, message, numbers } from "../support/gateway";
import { startRelay } from "../support/relay";
import { amqpUrl } from "../support/services";
import { until } from "../support/wait";
import { afterTest, clusterEnv, connectAs, embedWorker } from "../support/worker";

async function start(gatewayEnv = {}) {
  const env = clusterEnv();
  const [gateway, worker] = await Promise.all([embedGateway({ ...env, ...gatewayEnv }), embedWorker(env)]);
  const client = await connectAs(worker.url, { rooms: ["news"] });
  const publish = (body: unknown, headers?: Record<string, string>) => gateway.call("/v1/publish", body, headers);
  return { gateway, worker, client, publish };
}

describe("POST /v1/publish", () => {
  test("delivers one event and a batch in order, to their rooms alone", async () => {
    const { gateway, worker, client, publish } = await start();
    const other = await connectAs(worker.url, { tenant: "globex" });

    expect(await publish(message(0))).toMatchObject({ status: 200, body: { published: 1, logged: false } });
    expect((await publish(numbers(500, 1).map((n) => message(n, "acme/news")))).body.published).toBe(500);
    await publish({ ...message("left out"), except: "acme/@ann" });
    await publish({ everyone: true, event: "notice", args: ["end", 2] });

    expect(await dataUntil(client, "end")).toEqual([...numbers(501), "end"]);
    await dataUntil(other, "end");
    expect(other.events).toEqual([["notice", "end", 2]]);
    expect(await gateway.metric('warren_gateway_events_total{source="http"}')).toBe(503);
    expect(await gateway.metric('warren_gateway_requests_total{route="/v1/publish",status="200"}')).toBe(4);
  });

  test("puts integers beyond 2^53 on the wire unchanged", async () => {
    const { client, publish } = await start();
    const frames: string[] = [];
    client.io.engine.on("data", (frame) => frames.push(String(frame)));
    await publish('{"rooms":"acme","event":"order","data":{"id":9007199254740993}}');
    await until(() => frames.length > 0);
    expect(frames).toEqual(['2["order",{"id":9007199254740993}]']);
  });

  test("takes input as people send it", async () => {
    const { worker, client, publish } = await start();
    const numeric = await connectAs(worker.url, { tenant: "42" });
    const body = Buffer.from(JSON.stringify(message("é/ü")));
    const answers = [
      await publish(Buffer.concat([Buffer.from("\ufeff"), body, Buffer.from("\r\n")])),
      await publish('{"rooms":"acme\\/news","event":"message","data":"\\u00e9\\/\\u00fc","except":[]}'),
      await publish(body, { "Content-Type": "application/json; charset=UTF-8" }),
      await publish(body, { "Content-Type": "application/x-www-form-urlencoded" }),
      await publish(body, { Authorization: `BEARER  ${API_KEY}` }),
      await publish(body, { Authorization: `bearer ${API_KEY}` }),
      await publish({ rooms: [42, "acme"], event: "message", data: "end" }),
    ];
    expect(answers.map(({ status }) => status)).toEqual(Array(7).fill(200));
    expect(await dataUntil(client, "end")).toEqual([...Array(6).fill("é/ü"), "end"]);
    expect(await dataUntil(numeric, "end")).toEqual(["end"]);
  });

  test("sends nothing of a request that it refuses, and names the cause", async () => {
    const { gateway, client, publish } = await start({ MAX_PAYLOAD_BYTES: "100", MAX_BODY_BYTES: "1000" });
    const refusal = async (...request: Parameters<typeof publish>) => {
      const { status, body } = await publish(...request);
      return { status, ...body };
    };
    const good = message("not sent");

    expect(await refusal([good, { event: "message" }])).toEqual({
      status: 422,
      code: "INVALID_EVENT",
      index: 1,
      field: "rooms",
      message: expect.stringContaining('element 1, field "rooms"'),
    });
    expect(await refusal([good, message("x".repeat(100))])).toMatchObject({ status: 413, index: 1, field: "data" });
    expect(await refusal(Array(100).fill(good))).toMatchObject({ status: 413, code: "BODY_TOO_LARGE" });
    expect(await refusal(`${JSON.stringify(good)},`)).toMatchObject({ status: 422, code: "INVALID_JSON" });
    expect(await refusal("")).toMatchObject({ status: 422, code: "INVALID_JSON" });
    expect(await refusal(gzipSync(JSON.stringify(good)), { "Content-Encoding": "gzip" })).toMatchObject({
      status: 415,
    });
    expect(await refusal(good, { Authorization: "Bearer wrong" })).toMatchObject({ status: 401 });
    expect((await gateway.call("/v1/publish")).headers.get("allow")).toBe("POST");
    expect(await gateway.call("/v1/publsh", good)).toMatchObject({ status: 404, body: { code: "NOT_FOUND" } });

    const chunked = await fetch(`${gateway.url}/v1/publish`, {
      method: "POST",
      headers: { Authorization: `Bearer ${API_KEY}` },
      body: new Blob([JSON.stringify(Array(100).fill(good))]).stream(),
      duplex: "half",
    });
    expect(chunked.status).toBe(413);

    await publish(message("end"));
    expect(await dataUntil(client, "end")).toEqual(["end"]);
  });

  test("answers 413 to a client that writes a large body before it reads", async () => {
    const { url } = await embedGateway(clusterEnv());
    const body = Buffer.alloc(20_000_000);
    const head = [
      "Host: gateway",
      `Authorization: Bearer ${API_KEY}`,
      "Connection: close",
      `Content-Length: ${body.length}`,
    ];
    const socket = connect(Number(new URL(url).port), "127.0.0.1");
    socket.write(`POST /v1/publish HTTP/1.1\r\n${head.join("\r\n")}\r\n\r\n`);
    await new Promise((resolve, reject) =>
      socket.on("error", reject).write(body, (error) => (error ? reject(error) : resolve(0))),
    );
    expect(await text(socket)).toMatch(/^HTTP\/1.1 413 /);
  });

  test("takes either key during a rotation, and no other", async () => {
    const gateway = await embedGateway(clusterEnv({ API_KEY: ' "new-key" ', API_KEY_PREVIOUS: "old-key" }));
    const statusWith = async (Authorization: string) =>
      (await gateway.call("/v1/publish", message(1), { Authorization })).status;
    const headers = ["Bearer new-key", "Bearer old-key", "Bearer new-ke", "Bearer new-key2", "new-key", "Bearer", ""];
    expect(await Promise.all(headers.map(statusWith))).toEqual([200, 200, 401, 401, 401, 401, 401]);
    expect(gateway.log()).not.toMatch(/new-key|old-key/);
  });

  test("answers 503 with Retry-After while the broker cannot confirm, and recovers", async () => {
    const relay = await startRelay(amqpUrl());
    afterTest(() => relay.close());
    const { gateway, client, publish } = await start({ AMQP_URL: relay.url, CONFIRM_TIMEOUT_MS: "300" });

    relay.freeze();
    const unconfirmed = await publish(message("late"));
    expect(unconfirmed).toMatchObject({ status: 503, body: { code: "PUBLISH_TIMEOUT" } });
    expect(unconfirmed.headers.get("retry-after")).toBe("1");
    relay.thaw();
    await until(() => gateway.metric('warren_gateway_events_total{source="http"}'));

    relay.refuse();
    relay.cut();
    await until(async () => (await gateway.call("/v1/cluster")).body.problems[0]?.code === "BROKER_UNREACHABLE");
    expect(await publish(message("refused"))).toMatchObject({ status: 503, body: { code: "BROKER_UNREACHABLE" } });
    expect((await gateway.call("/readyz")).status).toBe(503);
    expect((await gateway.call("/healthz")).status).toBe(200);

    relay.accept();
    await until(async () => (await gateway.call("/readyz")).status === 200);
    await publish(message("end"));
    expect(await dataUntil(client, "end")).toEqual(["late", "end"]);
  });
});
