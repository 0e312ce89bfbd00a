import { once } from "node:events";
import { createServer, IncomingMessage } from "node:http";
import { setImmediate as nextTurn } from "node:timers/promises";
import { Server as Newest } from "socket.io";
import { Server as Oldest } from "socket.io-oldest";
import { attachWorker } from "../../adapters";
import { nextEvent, until } from "../support/wait";
import { collectGarbage } from "../support/garbage";
import { connected, openClient } from "../support/worker";
import { startApplication } from "./application";

const UPGRADING = ["polling", "websocket"];
const CLIENT = {
  transports: UPGRADING,
  auth: { token: "t" },
  query: { page: "42" },
  extraHeaders: { "x-team": "blue", cookie: "a=1" },
};

describe.each([
  ["oldest", Oldest],
  ["newest", Newest],
])("leanSockets on the %s Socket.IO", (_name, Server) => {
  const start = () => startApplication({ leanSockets: true, Server: Server as any });

  /** Resolves after the turn in which the socket is trimmed. */
  async function connectTo({ io, url }, options = {}) {
    const client = await connected(openClient(url, { ...CLIENT, ...options }));
    const socket = io.sockets.sockets.get(client.id);
    await until(() => socket.conn.transport.name === client.io.opts.transports!.at(-1));
    await nextTurn();
    return { client, socket };
  }

  test("keeps the handshake whole, also for a namespace that is joined later", async () => {
    const application = await start();
    let before;
    application.io.on("connection", (socket) => (before = JSON.stringify(socket.handshake)));
    const shop = application.io.of("/shop");
    const { client, socket } = await connectTo(application);
    expect(socket.request).not.toBeInstanceOf(IncomingMessage);
    expect(JSON.stringify(socket.handshake)).toBe(before);

    const later = await connected(client.io.socket("/shop"));
    const { headers, query, url, address, secure } = socket.handshake;
    expect(shop.sockets.get(later.id!)!.handshake).toMatchObject({ headers, query, url, address, secure });
    expect([headers["x-team"], query.page]).toEqual(["blue", "42"]);
    later.close();
  });

  test("keeps what middleware put on the request, and ends with its TCP socket", async () => {
    const application = await start();
    application.io.engine.use((request, _response, next) => {
      request.session = { user: "ann" };
      next();
    });
    const { client, socket } = await connectTo(application);
    expect(socket.request).toMatchObject({ session: { user: "ann" }, method: "GET", headers: { cookie: "a=1" } });
    expect(socket.request.socket.remoteAddress).toBe("127.0.0.1");

    const ended = once(socket.request.socket, "close");
    client.close();
    await ended;
    await until(() => !socket.connected);
  });

  test("lets go of the first request of a client that upgrades", async () => {
    const application = await start();
    let first: WeakRef<object> | undefined;
    application.io.engine.use((request, _response, next) => {
      first ??= new WeakRef(request);
      next();
    });
    await connectTo(application, { extraHeaders: { connection: "close" } });
    await until(() => (collectGarbage(), first!.deref() === undefined));
  });

  test.each([[["websocket"]], [UPGRADING]])(
    "a client on %j goes on working, and is seen to leave",
    async (transports) => {
      const application = await start();
      const { client, socket } = await connectTo(application, { transports });
      expect(socket.request.rawHeaders ?? []).toEqual([]);
      expect(await client.emitWithAck("echo", "still here")).toBe("still here");
      const reason = nextEvent(socket, "disconnect");
      client.io.engine.close();
      expect(await reason).toBe("transport close");
      expect([application.io.engine.clientsCount, application.io.sockets.adapter.rooms.size]).toEqual([0, 0]);
    },
  );

  test("leaves the request of a polling client alone", async () => {
    const { client, socket } = await connectTo(await start(), { transports: ["polling"] });
    expect(await client.emitWithAck("echo", 1)).toBe(1);
    expect(socket.request).toBeInstanceOf(IncomingMessage);
  });

  test("is off unless it is asked for", async () => {
    const { socket } = await connectTo(await startApplication({ Server: Server as any }));
    expect(socket.request).toBeInstanceOf(IncomingMessage);
  });
});

test("leanSockets must be true or false", () => {
  expect(() => attachWorker(new Newest(createServer()), { name: "one", leanSockets: "yes" as any })).toThrow(
    /leanSockets.*true or false/,
  );
});
