import { Registry } from "prom-client";
import { WarrenError } from "../../adapters/base/errors";
import { NOBODY, Peer, union } from "../../adapters/cluster/interest/topic-index";
import { decodeBatch } from "../../adapters/protocol/batch";
import type { LogHeader } from "../../adapters/protocol/log-header";
import type { Appended } from "../../adapters/protocol/log-entry";
import { decodePayload, jsonPayload } from "../../adapters/protocol/payload";
import { Flag, RecordEncoder, wholeNamespace } from "../../adapters/protocol/record";
import { Addresser } from "../../adapters/publish/addresser";
import type { Route } from "../../adapters/publish/batcher";
import { LogAppender } from "../../adapters/publish/log-appender";
import { catchUpMessages } from "../../adapters/publish/messages";
import { createOutboxMetrics } from "../../adapters/publish/metrics";
import { Outbox } from "../../adapters/publish/outbox";
import type { Outcome } from "../../adapters/transport/broker";
import { advance, useFakeClock, watch } from "../support/fake-clock";

const TIMEOUT_MS = 1000;
/** Long enough for any flush. */
const MOMENT_MS = 10;
const EXPIRY_CHECK_MS = 100;
/** Each holds one topic: its index. */
const WORKERS = [new Peer("aaaaaaaaaaaa"), new Peer("bbbbbbbbbbbb")];
const [A, B, UNHELD] = [0, 1, 2];

const record = (event: string, flags = 0) =>
  new RecordEncoder().encode(wholeNamespace("/"), jsonPayload(event, ""), flags, 0);
const refusal = (code: string) => ({ state: "rejected", value: expect.objectContaining({ code }) });
const receipt = (logged: boolean) => ({ state: "resolved", value: { logged } });

/** A log that takes `delayMs` to answer. Its first position is 101. */
function slowLog(delayMs: number, reachable = true, answer: Partial<Appended> = {}) {
  let next = 101;
  const append = jest.fn(async ({ count }): Promise<Appended> => {
    await new Promise((resolve) => setTimeout(resolve, delayMs));
    if (!reachable) throw new Error("Redis is out of reach");
    const end = { epoch: 100, position: (next += count) - count, headBefore: () => 100 };
    return { ...end, heads: new Map(), ahead: new Map(), hasKeyedWriter: false, ...answer };
  });
  return { append };
}

function build({
  log = undefined,
  maxOutboxBytes = 1e6,
  requireLog = false,
  canAddress = false,
  awaitsReceipts = false,
} = {}) {
  const sent: { keys: readonly string[]; message: Buffer; settle(outcome: Outcome): void }[] = [];
  const failures: [code: string, missed: boolean][] = [];
  const registry = new Registry();
  const markers: (() => void)[] = [];
  const view: any = {
    canAddress,
    followsTopics: canAddress,
    membership: { destinationOf: String, busiestWorker: 0 },
    table: {
      peers: new Map(WORKERS.map((peer) => [peer.id, peer])),
      holdersOf: (topics: number[]) => topics.map((topic) => WORKERS[topic]?.alone ?? NOBODY).reduce(union),
    },
    whenRead: () => new Promise<void>((resolve) => markers.push(resolve)),
    whenSynced: () => undefined,
  };
  const faults = { unlogged: jest.fn(), loggedApart: jest.fn(), isApart: false };
  const outbox = new Outbox(
    { lingerMs: 5, maxOutboxBytes, publishTimeoutMs: TIMEOUT_MS, requireLog },
    {
      id: "0123456789ab",
      sender: { send: (keys, message, settle) => void sent.push({ keys, message, settle }) },
      log:
        log &&
        new LogAppender({
          id: "0123456789ab",
          log: { partitions: [log], settled: jest.fn() },
          faults,
          view,
          deliversUnlogged: true,
        }),
      metrics: createOutboxMetrics(registry, "publisher"),
      warnings: { insist: jest.fn() },
      totalOrder: true,
      view,
      addresser: new Addresser(view),
      awaitsReceipts,
      failed: (error, missed) => failures.push([error.code, missed !== undefined]),
    },
  );
  outbox.setStatus({ state: "ready" });
  return {
    outbox,
    sent,
    failures,
    markers,
    emit: (event: string, ...topics: number[]) => watch(outbox.add(record(event), [1], { topics })),
    catchUp: (event: string) => {
      const records = [{ bytes: record(event), sequence: 1, address: { topics: [A] } }];
      const owed = { records, joinedByCommand: new Set<number>(), lost: [], logged: [] };
      outbox.sendCatchUp(catchUpMessages("0123456789ab", WORKERS[A], 2, owed, () => 1)[0]);
    },
    /** Events on different keys do not share a batch. */
    add: (event: string, route: Route = [1], flags = 0) => watch(outbox.add(record(event, flags), route)),
    /** Each message that the broker was given, as its events with their sequence numbers. */
    wire: () =>
      sent.map(({ message }) =>
        decodeBatch(message)
          .records.map((each) => `${decodePayload(each)[0] as string}${each.sequence}`)
          .join(" "),
      ),
    answer: (index: number, outcome: Outcome = "confirmed") => (sent[index].settle(outcome), advance(0)),
    metric: async (name: string) => (await registry.getSingleMetric(name).get()).values[0].value,
  };
}

useFakeClock();

test("records leave batched, numbered and in order, and each receipt waits for its own confirm", async () => {
  const { add, sent, wire, answer, metric } = build();
  const [a, , c] = [add("a"), add("b"), add("c", [2, 3]), add("d"), add("e", { worker: "x" })];
  await advance(MOMENT_MS);
  expect(wire()).toEqual(["a1 b2", "c3", "d4", "e5"]);
  expect(sent.map(({ keys }) => keys)).toEqual([["w:01"], ["w:02", "w:03"], ["w:01"], ["worker:x"]]);
  await answer(0);
  expect([a, c]).toEqual([receipt(false), { state: "pending" }]);
  expect(await metric("warren_events_published_total")).toBe(2);
});

test.each(["confirmed", "oversize"] as const)("a full outbox refuses until a batch is %s", async (outcome) => {
  const { add, wire, answer, metric } = build({ maxOutboxBytes: 2 * record("a").length });
  add("a");
  add("b");
  expect(() => add("c")).toThrow(expect.objectContaining({ code: "BUFFER_FULL" }));
  await advance(MOMENT_MS);
  expect(() => add("c")).toThrow(expect.objectContaining({ code: "BUFFER_FULL" }));
  await answer(0, outcome);
  expect(await metric("warren_outbox_bytes")).toBe(0);
  add("d");
  await advance(MOMENT_MS);
  expect(wire()).toEqual(["a1 b2", "d3"]);
});

describe("the broker", () => {
  test("after an outage gets what it had not confirmed again, under the same numbers and first", async () => {
    const { outbox, add, wire, answer } = build();
    const [, b] = [add("a"), add("b", [2])];
    await advance(MOMENT_MS);
    await answer(0);
    await answer(1, "lost");
    outbox.setStatus({ state: "reconnecting" });
    add("c");
    await advance(MOMENT_MS);
    expect([wire(), b.state]).toEqual([["a1", "b2"], "pending"]);
    outbox.setStatus({ state: "ready" });
    await answer(2);
    expect([wire(), b]).toEqual([["a1", "b2", "b2", "c3"], receipt(false)]);
  });

  test("gets nothing while it is blocked, and nothing twice afterwards", async () => {
    const { outbox, add, wire } = build();
    add("a");
    await advance(MOMENT_MS);
    outbox.setStatus({ state: "blocked" });
    add("b");
    await advance(2 * EXPIRY_CHECK_MS);
    expect(wire()).toEqual(["a1"]);
    outbox.setStatus({ state: "ready" });
    expect(wire()).toEqual(["a1", "b2"]);
  });

  test.each([
    ["it does not answer", { state: "ready" }],
    ["it is blocked", { state: "blocked" }],
    ["no route", { state: "reconnecting", error: new WarrenError("BROKER_UNREACHABLE", "no route") }],
  ] as const)("times out with the reason '%s', and the event is not sent later", async (reason, status) => {
    const { outbox, add, sent, failures } = build();
    outbox.setStatus(status);
    const a = add("a");
    await advance(TIMEOUT_MS - 1);
    expect(a.state).toBe("pending");
    await advance(EXPIRY_CHECK_MS + MOMENT_MS);
    expect([a, failures]).toEqual([refusal("PUBLISH_TIMEOUT"), [["PUBLISH_TIMEOUT", true]]]);
    expect(a.value.message).toContain(reason);
    outbox.setStatus({ state: "ready" });
    expect(sent).toHaveLength(status.state === "ready" ? 1 : 0);
  });

  test("has at most 256 batches to confirm, and gets more once half are confirmed", async () => {
    const { add, sent, answer } = build();
    for (let n = 0; n < 300; n++) add("e", [n % 2]);
    await advance(MOMENT_MS);
    expect(sent).toHaveLength(256);
    for (let n = 0; n < 128; n++) await answer(n);
    expect(sent).toHaveLength(300);
  });

  test("may nack for a queue that is down: that is counted, and is no failure", async () => {
    const { add, answer, failures, metric } = build();
    const a = add("a");
    await advance(MOMENT_MS);
    await answer(0, "partial");
    expect([a, failures, await metric("warren_events_partial_total")]).toEqual([
      { state: "resolved", value: { logged: false, partial: true } },
      [],
      1,
    ]);
  });

  test("may refuse a batch as too large: that one fails, and only the others are sent again", async () => {
    const { outbox, add, wire, answer } = build();
    const [a] = [add("a"), add("b", [2])];
    await advance(MOMENT_MS);
    await answer(0, "oversize");
    outbox.setStatus({ state: "reconnecting" });
    outbox.setStatus({ state: "ready" });
    expect([a, wire()]).toEqual([refusal("PAYLOAD_TOO_LARGE"), ["a1", "b2", "b2"]]);
  });
});

describe("the log", () => {
  test("comes before the broker, and batches that are made during one append share the next", async () => {
    const log = slowLog(100);
    const { add, sent, answer } = build({ log });
    const [a] = [add("a"), add("b")];
    for (const key of [2, 3]) await advance(MOMENT_MS).then(() => add("e", [key]));
    expect(sent).toEqual([]);
    await advance(200);
    expect(log.append.mock.calls.map(([{ count }]) => count)).toEqual([2, 2]);
    expect(sent.map(({ message }) => (decodeBatch(message).logHeader as LogHeader).position)).toEqual([101, 103, 104]);
    await answer(0);
    expect(a).toEqual(receipt(true));
  });

  test.each([
    ["makes no later event wait if its appends were large", 400, 3],
    ["spaces flushes out if they were small", 1, 2],
  ])("that has been slow %s", async (_name, records, quickAppends) => {
    const [quick, slow] = [slowLog(0), slowLog(20)];
    let log = quick;
    const { add, answer } = build({ log: { append: (request) => log.append(request) } });
    for (let n = 0; n < 20; n++, log = slow) {
      for (let i = 0; i < records; i++) add("e");
      await advance(n === 0 ? 1 : 21);
      await answer(n);
    }
    log = quick;
    await advance(MOMENT_MS);
    for (const event of ["a", "b"]) await (add(event), advance(2));
    expect(quick.append).toHaveBeenCalledTimes(quickAppends);
  });

  test("out of reach: the event is sent all the same, marked and counted", async () => {
    const { add, sent, answer, metric } = build({ log: slowLog(1, false) });
    const a = add("a");
    await advance(MOMENT_MS);
    await answer(0);
    expect([a, decodeBatch(sent[0].message).logHeader]).toEqual([receipt(false), "failed"]);
    expect(await metric("warren_events_unlogged_total")).toBe(1);
  });

  test("out of reach with requireLog: only a transient event is sent", async () => {
    const { add, wire, failures } = build({ log: slowLog(1, false), requireLog: true });
    const [a] = [add("a"), add("b", [2], Flag.Transient)];
    await advance(MOMENT_MS);
    expect([a, wire(), failures]).toEqual([refusal("LOG_UNAVAILABLE"), ["b2"], [["LOG_UNAVAILABLE", true]]]);
  });

  test("slow: an event that is still waiting for it at its deadline times out, and is not appended", async () => {
    const log = slowLog(2 * TIMEOUT_MS);
    const { add } = build({ log });
    add("a");
    const b = await advance(MOMENT_MS).then(() => add("b"));
    await advance(2 * TIMEOUT_MS);
    expect([b, log.append.mock.calls.length]).toEqual([refusal("PUBLISH_TIMEOUT"), 1]);
    expect(b.value.message).toContain("Redis");
  });

  test("an event that is given up does not count as missed if it is logged, or transient", async () => {
    const { add, failures } = build({ log: slowLog(1) });
    add("a");
    add("b", [2], Flag.Transient);
    await advance(2 * TIMEOUT_MS);
    expect(failures.map(([, missed]) => missed)).toEqual([false, false]);
  });

  test("an event on more than 8 keys goes to everyone, and one for a private log to no one", async () => {
    const { add, sent } = build({ log: slowLog(1) });
    add("a", [1, 2, 3, 4, 5, 6, 7, 8]);
    add("b", [1, 2, 3, 4, 5, 6, 7, 8, 9]);
    const c = add("c", { privateLog: "session", partition: 0 });
    await advance(MOMENT_MS);
    expect([sent.length, sent[0].keys.length, sent[1].keys, c]).toEqual([2, 8, [""], receipt(true)]);
  });

  test("logged() gives the last position of what came before it, without waiting for the broker", async () => {
    const { outbox, add } = build({ log: slowLog(100) });
    add("a");
    await advance(MOMENT_MS);
    add("b");
    add("c");
    const logged = watch(outbox.logged());
    add("later");
    await advance(150);
    expect(logged.state).toBe("pending");
    await advance(100);
    expect([logged.value, await outbox.logged()]).toEqual([103, 104]);
  });
});

describe("addressing", () => {
  test("each worker gets one message of its own records, and the receipt waits for all of them", async () => {
    const { emit, sent, wire, answer, metric } = build({ canAddress: true });
    const [a] = [emit("a", A), emit("b", B), emit("c", UNHELD), emit("d", A, B)];
    await advance(MOMENT_MS);
    expect(wire()).toEqual(["a1 d4", "b2 d4"]);
    expect(sent.map(({ keys }) => keys)).toEqual(WORKERS.map(({ routingKey }) => [routingKey]));
    await answer(0);
    expect(a.state).toBe("pending");
    await answer(1);
    expect(a).toEqual(receipt(false));
    expect([await metric("warren_events_published_total"), await metric("warren_events_unwanted_total")]).toEqual([
      3, 1,
    ]);
  });

  test("an event that nobody wants takes a number, and is not published", async () => {
    const { emit, wire } = build({ canAddress: true });
    const [a] = [emit("a", UNHELD), emit("b", A)];
    await advance(MOMENT_MS);
    expect([a, wire()]).toEqual([receipt(false), ["b2"]]);
  });

  test("a publisher's receipt waits for a marker, and for the catch-up that came of it", async () => {
    const { emit, markers, catchUp, answer } = build({ canAddress: true, awaitsReceipts: true });
    const a = emit("a", UNHELD);
    await advance(MOMENT_MS);
    catchUp("a");
    markers[0]();
    await advance(MOMENT_MS);
    expect(a.state).toBe("pending");
    await answer(0);
    expect(a).toEqual(receipt(false));
  });

  describe("receipts that nobody awaits", () => {
    const SHARE_MS = 25;
    async function unawaited(options = {}) {
      const built = build({ canAddress: true, awaitsReceipts: true, ...options });
      const receipts = [];
      for (const event of ["a", "b", "c"]) {
        receipts.push(built.outbox.add(record(event), [1], { topics: [A] }));
        await advance(5);
        await built.answer(receipts.length - 1);
      }
      return { ...built, receipts };
    }

    test("share a marker, for which their events do not wait, and then free their bytes", async () => {
      const { markers, wire, metric } = await unawaited();
      expect([wire(), markers.length]).toEqual([["a1", "b2", "c3"], 0]);
      await advance(SHARE_MS);
      expect(markers).toHaveLength(1);
      markers[0]();
      await advance(0);
      expect(await metric("warren_outbox_bytes")).toBe(0);
    });

    test.each([
      ["await", async ({ receipts }) => await receipts[0]],
      ["catch()", ({ receipts }) => receipts[0].catch(String)],
      ["Promise.all()", ({ receipts }) => Promise.all(receipts)],
      ["flushed()", ({ outbox }) => outbox.flushed()],
      ["close()", ({ outbox }) => outbox.close(TIMEOUT_MS)],
    ])("get their marker at once for a late %s, which still waits for it", async (_, listen) => {
      const built = await unawaited();
      const listener = watch(listen(built));
      await advance(0);
      expect([built.markers.length, listener.state]).toEqual([1, "pending"]);
      built.markers[0]();
      await advance(0);
      expect(listener.state).toBe("resolved");
    });

    test("get their marker at once if flushed() was called while they were at Redis", async () => {
      const { outbox, markers } = build({ canAddress: true, awaitsReceipts: true, log: slowLog(5, false) });
      void outbox.add(record("a"), [1], { topics: [A] });
      void outbox.flushed();
      await advance(MOMENT_MS);
      expect(markers).toHaveLength(1);
    });

    test("get their marker at once when a later event is awaited, though that is logged and needs none", async () => {
      const { outbox, markers } = build({ canAddress: true, awaitsReceipts: true, log: slowLog(5) });
      for (const flags of [0, Flag.Transient]) void outbox.add(record("a", flags), [1], { topics: [A] });
      await advance(1);
      watch(outbox.add(record("b"), [1], { topics: [A] }));
      await advance(2 * MOMENT_MS);
      expect(markers).toHaveLength(1);
    });

    test("do not spend the last of their time on waiting for company", async () => {
      const log = slowLog(TIMEOUT_MS - SHARE_MS + 5, false);
      const { outbox, markers } = build({ canAddress: true, awaitsReceipts: true, log });
      void outbox.add(record("a"), [1], { topics: [A] });
      await advance(TIMEOUT_MS - MOMENT_MS);
      expect(markers).toHaveLength(1);
    });

    test("do not hold on to a small outbox", async () => {
      expect((await unawaited({ maxOutboxBytes: 200 })).markers).toHaveLength(3);
    });
  });

  test("a script that counts failures has seen the last one when flushed() resolves", async () => {
    const { outbox } = build({ canAddress: true, awaitsReceipts: true });
    let failures = 0;
    const send = async () => void (await outbox.add(record("a"), [1], { topics: [A] }));
    send().catch(() => failures++);
    const seen = watch(outbox.flushed().then(() => failures));
    await advance(TIMEOUT_MS + EXPIRY_CHECK_MS);
    expect(seen.value).toBe(1);
  });

  test("a publisher's receipt times out if its marker does not return", async () => {
    const { emit } = build({ canAddress: true, awaitsReceipts: true });
    const a = emit("a", UNHELD);
    await advance(TIMEOUT_MS + MOMENT_MS);
    expect(a).toEqual(refusal("PUBLISH_TIMEOUT"));
  });

  test("a catch-up that is given up counts as missed, and frees its bytes", async () => {
    const { catchUp, failures, metric } = build({ canAddress: true });
    catchUp("a");
    await advance(TIMEOUT_MS + EXPIRY_CHECK_MS);
    expect([failures, await metric("warren_outbox_bytes")]).toEqual([[["PUBLISH_TIMEOUT", true]], 0]);
  });

  test("a worker that Redis knows to be ahead gets the whole key, and each is told of its previous record", async () => {
    const heads = new Map(WORKERS.map(({ id }, i) => [id, 90 + i]));
    const log = slowLog(1, true, { heads, ahead: new Map([[1, [WORKERS[B].id]]]) });
    const { emit, sent, wire } = build({ canAddress: true, log });
    emit("a", UNHELD);
    emit("b", A);
    await advance(MOMENT_MS);
    expect(wire()).toEqual(["a1 b2", "b2"]);
    expect([B, A].map((worker, i) => decodeBatch(sent[i].message, WORKERS[worker].id).logHeader)).toMatchObject([
      { position: 101, previous: 91 },
      { position: 102, previous: 90 },
    ]);
  });

  test("stops for 5 s when a sender that goes by keys has written to the log", async () => {
    const { outbox, emit } = build({ canAddress: true, log: slowLog(1, true, { hasKeyedWriter: true }) });
    emit("a", A);
    await advance(5000);
    expect(outbox.addresses).toBe(false);
    await advance(MOMENT_MS);
    expect(outbox.addresses).toBe(true);
  });

  test("a task between batches runs once the batch of the append under way has been sent", async () => {
    const { outbox, emit, catchUp, wire } = build({ canAddress: true, log: slowLog(100) });
    emit("a", A);
    await advance(MOMENT_MS);
    emit("b", A);
    outbox.betweenBatches(() => catchUp("late"));
    await advance(300);
    expect(wire()).toEqual(["a1", "late1", "b2"]);
  });
});

test("flushed() sends at once, and waits for all earlier events, failed or not, but for no later one", async () => {
  const { outbox, add, wire, answer } = build();
  add("a");
  add("b", [2]);
  const flushed = watch(outbox.flushed());
  expect(wire()).toEqual(["a1", "b2"]);
  add("later");
  await advance(MOMENT_MS);
  await answer(1);
  expect(flushed.state).toBe("pending");
  await answer(0, "oversize");
  expect(flushed.state).toBe("resolved");
});

describe("close", () => {
  test("refuses new events at once, and ends when the others are confirmed", async () => {
    const { outbox, add, answer } = build();
    const a = add("a");
    const closed = watch(outbox.close(500));
    expect(() => add("b")).toThrow(expect.objectContaining({ code: "CLOSED" }));
    await advance(MOMENT_MS);
    expect(closed.state).toBe("pending");
    await answer(0);
    expect([a, closed.state]).toEqual([receipt(false), "resolved"]);
    await advance(MOMENT_MS);
    expect(jest.getTimerCount()).toBe(0);
  });

  test("rejects, once, what is still with the broker, in an append, or waiting for one", async () => {
    const { outbox, add, wire, failures } = build({ log: slowLog(100) });
    const events = [add("a")];
    await advance(100 + MOMENT_MS);
    events.push(add("b"));
    await advance(MOMENT_MS);
    events.push(add("c"));
    void outbox.close(20);
    await advance(20);
    expect(events).toEqual(Array(3).fill(refusal("CLOSED")));
    await advance(2 * TIMEOUT_MS);
    expect([wire(), failures.length]).toEqual([["a1"], 3]);
  });
});
