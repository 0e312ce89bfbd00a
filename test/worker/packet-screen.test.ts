import { Server as Newest } from "socket.io";
import { Server as Oldest } from "socket.io-oldest";
import { range } from "../support/cluster";
import { nextEvent, until } from "../support/wait";
import { connected, openClient } from "../support/worker";
import { startApplication } from "./application";

describe.each([
  ["oldest", Oldest, "websocket"],
  ["newest", Newest, "websocket"],
  ["newest", Newest, "polling"],
])("a stock client of the %s Socket.IO, screened (%#)", (_name, Server, transport) => {
  const transports = [transport];
  const start = (options = {}) => startApplication({ Server: Server as any, ...options });

  test("sends binary events and acks, in any namespace, in order", async () => {
    const { io, url } = await start();
    const value = { name: "é".repeat(20_000), files: [Buffer.from("a"), Buffer.alloc(70_000, 1)] };
    const joined = nextEvent(io.of("/é shop"), "connection");
    const client = await connected(openClient(url, { transports }));
    expect(await Promise.all([value, 1, value].map((each) => client.emitWithAck("echo", each)))).toEqual([
      value,
      1,
      value,
    ]);

    client.io.socket("/é shop").on("ask", (ack) => ack(value));
    expect(await (await joined).emitWithAck("ask")).toEqual(value);
  });

  test("is refused a binary event in its ack, whether for its text or its attachments, and goes on", async () => {
    const client = await connected(openClient((await start({ maxClientPayloadBytes: 1000 })).url, { transports }));
    const attachments = [Buffer.alloc(600), Buffer.alloc(600), Buffer.alloc(1)];
    for (const value of [attachments, [Array(10_000).fill({}), Buffer.alloc(1), Buffer.alloc(1)]]) {
      expect(await client.emitWithAck("echo", value)).toMatchObject({ ok: false, code: "PAYLOAD_TOO_LARGE" });
      expect(await client.emitWithAck("echo", attachments[0])).toEqual(attachments[0]);
    }
  });

  test("joins 500 namespaces at once, and connects with a token of 200 KB any number of times", async () => {
    const { io, url } = await start();
    io.of(/^\/team-/);
    const client = await connected(openClient(url, { transports }));
    const teams = await Promise.all(range(500).map((n) => connected(client.io.socket(`/team-${n}`))));
    teams[0].auth = { token: "t".repeat(200_000) };
    for (let n = 0; n < 30; n++) {
      teams[0].disconnect();
      await until(() => io.of("/team-0").sockets.size === 0);
      await connected(teams[0].connect());
    }
    expect(teams.every((team) => team.connected)).toBe(true);
  });

  test("is disconnected for an auth of thousands of values, and that is counted", async () => {
    const { url, registry } = await start();
    const client = openClient(url, { transports, auth: { ids: range(5000) } });
    await nextEvent(client.io, "close");
    expect(await registry.metrics()).toContain('warren_client_events_refused_total{code="PAYLOAD_TOO_LARGE"} 1');
  });
});
