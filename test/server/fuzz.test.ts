import fc from "fast-check";
import { once } from "node:events";
import { WebSocket } from "ws";
import { redisUrl } from "../support/services";
import { clusterEnv, connectAs, heardBy, publisherOf, spawnWorker, tokenFor } from "../support/worker";

const SEED = Number(process.env.FUZZ_SEED ?? 1);
const CONNECTIONS = Number(process.env.FUZZ_RUNS ?? 250);

const awkward = fc.constantFrom(
  ...["subscribe", "unsubscribe", "warren:token", "warren:connect", "vote", "error", "disconnect", "newListener"],
  ...["__proto__", "constructor", "toString", "", "@ann", "/", "\u0000", "\ud800", "\x1e", "x".repeat(5000)],
);
const json = fc.oneof(
  fc.json({ maxDepth: 3 }),
  awkward.map((text) => JSON.stringify(text)),
  fc.constantFrom('{"toString":1}', '{"toJSON":1}', '{"__proto__":{"a":1}}', "1e999", '{"_placeholder":true,"num":0}'),
  fc.constantFrom(63, 65, 20_000).map((levels) => "[".repeat(levels) + "]".repeat(levels)),
);
const payload = fc
  .tuple(awkward, fc.array(json, { maxLength: 3 }))
  .map(([name, args]) => `[${[JSON.stringify(name), ...args]}]`);
const event = fc.tuple(fc.constantFrom("42", "421"), payload).map((parts) => parts.join(""));
const garbled = fc
  .tuple(
    fc.constantFrom("40", "41", "42", "43", "44", "451-", "461-", "4599999-", "47", "4", "2", "3", "5", "b", ""),
    fc.constantFrom("", "/,", "/other,", "//,", "/?token=x,", "/__proto__,"),
    fc.constantFrom("", "1", "9".repeat(30), "-1"),
    fc.oneof(payload, json, fc.string()),
  )
  .map((parts) => parts.join(""));
const packet = fc.oneof({ arbitrary: event, weight: 8 }, garbled, fc.uint8Array());
const session = fc.record({
  protocol: fc.constantFrom(3, 4, 4),
  /** Fields that go into the CONNECT packet after a valid token, and may replace it. */
  auth: fc.dictionary(fc.constantFrom("token", "pid", "offset"), json, { maxKeys: 2 }),
  packets: fc.array(packet, { maxLength: 12 }),
});

test(`no packets of a client crash the worker or disturb another client (seed ${SEED})`, async () => {
  const env = clusterEnv({ ALLOW_EIO3: "true", REDIS_URL: redisUrl(), INBOUND_EVENTS: "vote" });
  const worker = await spawnWorker(env);
  const bystander = await connectAs(worker.url, { sub: "bob" });
  const token = await tokenFor({ allow: ["*"] });
  let acks = 0;

  for (const { protocol, auth, packets } of fc.sample(session, { seed: SEED, numRuns: CONNECTIONS })) {
    const socket = new WebSocket(`${worker.url}/socket.io/?EIO=${protocol}&transport=websocket&token=${token}`);
    const fields = Object.entries(auth).map(([name, value]) => `,"${name}":${value}`);
    socket.on("message", (data) => {
      const text = String(data);
      if (text.startsWith("0") && protocol === 4) socket.send(`40{"token":"${token}"${fields.join("")}}`);
      if (text.startsWith("431")) acks++;
      if (text.startsWith("4377") || text.startsWith("44")) socket.close();
      if (!text.startsWith("40")) return;
      for (const data of packets) socket.send(data);
      socket.ping();
    });
    // The pong shows that the packets were read. One more is then either answered or ends the connection.
    socket.on("pong", () => socket.send('4277["unsubscribe","x"]'));
    await once(socket, "close");
  }

  expect(acks).toBeGreaterThan(CONNECTIONS / 10);
  expect(await heardBy(await publisherOf(env), bystander)).toEqual([[]]);
  expect(worker.output()).not.toContain('"level":"error"');
  expect(worker.output()).not.toContain(token);
});
