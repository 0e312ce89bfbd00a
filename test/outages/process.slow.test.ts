import { useCluster } from "../support/cluster";
import { countQueues, MIB, probe, relayTo, runProgram, workerProcess } from "../support/outages";
import type { Relay } from "../support/relay";
import { amqpUrl, redisUrl } from "../support/services";
import { until } from "../support/wait";

const cluster = useCluster();
const HOUR_MS = 3_600_000;

test("a worker that is paused past the heartbeat comes back, and its clients are told", async () => {
  const worker = await workerProcess(cluster(), { heartbeatSeconds: 1 });
  const client = await cluster().client(worker, ["acme"]);
  worker.program.signal("SIGSTOP");
  const queues = () => countQueues(amqpUrl(), cluster().exchange, worker.id, 5);
  await until(async () => (await queues()) === 0, "the broker to give the worker up");
  worker.program.signal("SIGCONT");

  await until(() => client.gaps.length > 0 && worker.states().at(-1) === "ready");
  expect(worker.states()).toContain("reconnecting");
  await probe(cluster().publisher(), "acme", client);
  expect(client.gaps[0]).toBe("broker-outage");
});

test("closing twice, with an unbind pending, lets the process exit by itself whatever the broker does", async () => {
  const faults: Record<string, (relay: Relay) => void> = {
    up: () => undefined,
    down: (relay) => (relay.refuse(), relay.cut()),
    frozen: (relay) => relay.freeze(),
    "frozen in the handshake": (relay) => (relay.freeze(), relay.cut()),
  };
  // Any timer or connection that outlived the close would hold the process for an hour.
  const patient = { unbindDelayMs: HOUR_MS, publishTimeoutMs: HOUR_MS, joinTimeoutMs: HOUR_MS, heartbeatSeconds: 3600 };
  await cluster().worker();
  const close = async ([broker, fault]: [string, (relay: Relay) => void]) => {
    const relay = await relayTo(cluster());
    const worker = await workerProcess(cluster(), { url: relay.url, ...patient });
    (await cluster().client(worker, ["left"])).socket.disconnect();
    await cluster().client(worker, ["stays"]);
    fault(relay);
    worker.program.signal("SIGTERM");
    expect({ broker, ...(await worker.program.exited) }).toEqual({ broker, code: 0, signal: null });
    expect(`${broker}: ${worker.program.output()}`).toContain('{"holding":[]}');
  };
  await Promise.all(Object.entries(faults).map(close));
});

test("a close that gives up on a frozen worker's answer leaves nothing behind to hold the process", async () => {
  const frozen = await workerProcess(cluster(), { heartbeatSeconds: 3600 });
  const worker = await workerProcess(cluster(), { heartbeatSeconds: 3600 });
  frozen.program.signal("SIGSTOP");
  worker.program.signal("SIGTERM");
  expect(await worker.program.exited).toEqual({ code: 0, signal: null });
  expect(worker.program.output()).toContain('{"holding":[]}');
});

/** Checks that the worker is back at its baseline after 10,000 rooms, and returns how its clients' visits ended. */
async function churn(options = {}) {
  const { program, lines } = await runProgram(cluster(), "churn.cjs", { rooms: 10_000, unbindDelayMs: 5, ...options });
  const [{ before, after, ...counts }] = lines();
  expect(counts.leftInMidJoin).toBeGreaterThan(50);
  expect(after.rooms).toBe(0);
  expect(after.timers).toBeLessThanOrEqual(before.timers);
  // The rooms' names alone are 4 MB, and so is the data of the sessions that end in any one way.
  expect(after.heapBytes - before.heapBytes).toBeLessThan(2.5 * MIB);
  expect(await program.exited).toEqual({ code: 0, signal: null });
  return counts;
}

test("after 10,000 rooms, some left in mid-join, bindings, timers and heap are back at the baseline", async () => {
  await churn();
});

test("with recovery they are back there too, whether sessions were ended, dropped, resumed or refused", async () => {
  const { dropped, resumed, refused } = await churn({ redisUrl: redisUrl() });
  expect(dropped).toBeGreaterThan(300);
  expect(resumed).toBeGreaterThan(50);
  expect(refused).toBeGreaterThan(50);
});
