import { createServer } from "node:http";
import { createAdapter as createRedisAdapter } from "@socket.io/redis-adapter";
import { Server } from "socket.io";
import { Adapter } from "socket.io-adapter";
import { createAdapter, createMemoryBus } from "../../adapters";
import { useCluster } from "../support/cluster";
import { until } from "../support/wait";

const cluster = useCluster(() => ({ bus: createMemoryBus() }));

function recordWarnings() {
  const [codes, quiet] = [[] as string[], () => undefined];
  return { codes, logger: { debug: quiet, info: quiet, error: quiet, warn: ({ code }) => void codes.push(code) } };
}

describe("the options", () => {
  test.each([
    [{ migrateFrom: "redis://user:secret@host" }, /migrateFrom must be what Socket.IO takes as its adapter[^@]*$/],
    [{ migrateFrom: {} }, /migrateFrom must be/],
    [{ migrateFrom: (namespace) => new Adapter(namespace) }, /migrateFrom must be/],
    [{ migrateFrom: Adapter, sendVia: "redis" }, /sendVia must be "old" or "warren", got "redis"/],
    [{ sendVia: "old" }, /sendVia must be "warren", or left out, when there is no migrateFrom/],
  ])("refuse %o", (options: any, message) => {
    expect(() => createAdapter({ bus: createMemoryBus(), ...options })).toThrow(
      expect.objectContaining({ code: "INVALID_OPTION", message: expect.stringMatching(message) }),
    );
  });

  test("refuse what builds no adapter, or Warren's own, when the server is made", () => {
    const warren = createAdapter({ bus: createMemoryBus() });
    cluster().defer(() => warren.close());
    for (const [migrateFrom, message] of [
      [createRedisAdapter, /what the old adapter's createAdapter\(\) returns/],
      [warren, /another adapter, or another release of Warren/],
    ] as any) {
      const adapter = createAdapter({ bus: createMemoryBus(), migrateFrom });
      cluster().defer(() => adapter.close());
      expect(() => new Server(createServer(), { adapter })).toThrow(message);
    }
  });

  test('send the old way by default, and allow "warren" to stay without migrateFrom', async () => {
    const [migrating, moved] = [
      await cluster().worker({ migrateFrom: Adapter }),
      await cluster().worker({ sendVia: "warren" }),
    ];
    expect(migrating.adapter.report().migration).toMatchObject({ sendVia: "old" });
    expect(moved.adapter.report()).not.toHaveProperty("migration");
  });
});

describe.each(["old", "warren"])("with sendVia %s, any adapter", (sendVia) => {
  let built: Recording[];
  class Recording extends Adapter {
    calls: string[] = [];
    constructor(namespace) {
      super(namespace);
      built.push(this);
    }
    init() {
      this.calls.push("init");
    }
    close(): any {
      this.calls.push("close");
    }
  }
  beforeEach(() => void (built = []));

  test.each(["io", "adapter"])("is started and closed once for each namespace, by %s.close()", async (closer) => {
    const worker = await cluster().worker({ migrateFrom: Recording, sendVia });
    worker.io.of("/admin");
    await worker[closer].close();
    expect(built.map(({ calls }) => calls.join())).toEqual(["init,close", "init,close"]);
    await worker.adapter.close();
    await worker.io.sockets.adapter.close();
    expect(built.flatMap(({ calls }) => calls)).toHaveLength(4);
  });

  test("has a socket's rooms before the application hears of them, and none once it has gone", async () => {
    const worker = await cluster().worker({ migrateFrom: Recording, sendVia });
    const joins: unknown[] = [];
    worker.io.sockets.adapter.on("join-room", (room, id) => joins.push(built[0].rooms.get(room)?.has(id)));
    (await cluster().client(worker, ["room"])).socket.disconnect();
    await until(() => worker.io.sockets.sockets.size === 0);
    expect([joins, built[0].rooms.size, built[0].sids.size]).toEqual([[true, true], 0, 0]);
  });

  test("still reports its errors to the application's listener", async () => {
    const { io } = await cluster().worker({ migrateFrom: Recording, sendVia });
    const listener = jest.fn();
    io.sockets.adapter.on("error", listener);
    built[0].emit("error", "a fault");
    expect(listener.mock.calls).toEqual([["a fault"]]);
  });

  test.each([
    ["fails", () => Promise.reject(new Error("gone")), ["OLD_ADAPTER_FAILED"]],
    ["hangs", () => new Promise(() => undefined), []],
  ])("that %s on closing does not keep the worker open", async (_, close, expected) => {
    const { codes, logger } = recordWarnings();
    const { io, adapter } = await cluster().worker({ migrateFrom: Recording, sendVia, logger });
    built[0].close = close;
    await io.close();
    expect([adapter.status().state, codes]).toEqual(["closed", expected]);
  });
});

test("an adapter that stops counting its servers makes the count unknown, and is not asked again meanwhile", async () => {
  const serverCount = jest.fn(() => Promise.resolve(1));
  class Counting extends Adapter {
    serverCount = serverCount;
  }
  const { adapter } = await cluster().worker({ migrateFrom: Counting });
  const count = () => adapter.report().migration!.oldOnlyServers;
  await until(() => count() === 0);
  serverCount.mockClear().mockImplementation(() => new Promise(() => undefined));
  await until(() => count() === null);
  expect(serverCount).toHaveBeenCalledTimes(1);
});

test("an adapter whose arrivals cannot be counted is never taken to be quiet", async () => {
  const { codes, logger } = recordWarnings();
  class Unusual extends Adapter {
    constructor(namespace) {
      super(namespace);
      Object.assign(this, { apply: undefined });
    }
  }
  const { adapter } = await cluster().worker({ migrateFrom: Unusual, sendVia: "warren", logger });
  await until(() => adapter.report().migration!.oldOnlyServers === 0);
  expect(adapter.report().migration!.oldQuietSeconds).toBeLessThan(2);
  expect(codes).toEqual(["UNKNOWN_INTERNALS"]);
});

test("durably() warns that it cannot vouch for the old adapter, and still emits", async () => {
  const { codes, logger } = recordWarnings();
  const worker = await cluster().worker({ migrateFrom: Adapter, logger });
  const client = await cluster().client(worker);
  expect(await worker.adapter.durably(() => worker.io.emit("e", 1))).toEqual({ logged: false });
  expect([await client.received(1), codes]).toEqual([[["e", 1]], ["NOT_DURABLE"]]);
});
