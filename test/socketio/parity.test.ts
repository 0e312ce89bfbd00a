import { once } from "node:events";
import { createServer } from "node:http";
import fc from "fast-check";
import { Server } from "socket.io";
import { range, useCluster } from "../support/cluster";
import { until } from "../support/wait";

const cluster = useCluster();

const ROOMS = ["acme", "acme/a", "globex", "café/é", "AbCdEfGhIjKlMnOpQrSt", "/odd", 7, "7"];

class Money {
  toJSON() {
    return { cents: 5, receipt: Buffer.from("r") };
  }
}

const value = fc.oneof(
  fc.jsonValue({ maxDepth: 2 }),
  fc.string({ unit: "binary" }),
  fc.constantFrom<unknown>(undefined, NaN, "\u001e\ud800", new Date(0), new Map([[1, 2]]), new Money(), {
    gone: undefined,
    call() {},
  }),
  fc.constantFrom<unknown>(Buffer.alloc(0), new Uint16Array([1, 2]), {
    deep: [{ bytes: Buffer.from("b"), at: new Date(1) }],
  }),
);
const rooms = (maxLength: number) => fc.subarray(ROOMS, { maxLength });
const step = fc.record({
  action: fc.constantFrom("emit", "emit", "emit", "emit", "socketsJoin", "socketsLeave"),
  to: rooms(3),
  except: rooms(1),
  room: fc.constantFrom(...ROOMS),
  args: fc.array(value, { maxLength: 3 }),
});

function play(io: Server, steps: any[]): void {
  for (const { action, to, except, room, args } of steps) {
    const sockets = io.to(to).except(except);
    if (action === "emit") sockets.emit("e", ...args);
    else sockets[action](room);
  }
  io.emit("end");
}

test("clients of three workers get the same values in the same order as those of one in-memory server", async () => {
  const http = createServer();
  const single = new Server(http).use((socket, next) => (socket.join(socket.handshake.auth.rooms), next()));
  cluster().defer(() => single.close());
  await once(http.listen(0, "127.0.0.1"), "listening");
  const url = `http://127.0.0.1:${(http.address() as any).port}`;
  const workers = await cluster().start(3);

  const pairs = await Promise.all(
    range(9).map((n) => {
      const joined: any[] = [ROOMS[n % 8], ROOMS[(n * 3) % 8]];
      const options = { transports: [n % 4 === 3 ? "polling" : "websocket"] };
      return Promise.all([
        cluster().client({ url }, joined, options),
        cluster().client(workers[n % 3], joined, options),
      ]);
    }),
  );
  const steps = fc.sample(step, { seed: 20261225, numRuns: 600 });
  play(single, steps);
  play(workers[0].io, steps);

  await until(() => pairs.flat().every(({ events }) => events.at(-1)?.[0] === "end"));
  for (const [expected, actual] of pairs) {
    expect(expected.events.length).toBeGreaterThan(50);
    expect(actual.events).toEqual(expected.events);
  }
});
