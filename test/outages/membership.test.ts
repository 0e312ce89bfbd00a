import { useCluster, type TestWorker } from "../support/cluster";
import { workerProcess } from "../support/outages";
import { nextEvent, until } from "../support/wait";

const cluster = useCluster();

/** Calls `fetchSockets` over and over, and keeps each list of ids or error. */
function keepFetching({ io }: TestWorker) {
  const results: (string[] | Error)[] = [];
  let running = true;
  const loop = (async () => {
    while (running) {
      const ids = io
        .timeout(30_000)
        .fetchSockets()
        .then((sockets) => sockets.map(({ id }) => id));
      results.push(await ids.catch((error) => error));
      await new Promise(setImmediate);
    }
  })();
  const stop = () => ((running = false), loop);
  cluster().defer(stop);
  return { results, stop, sees: (count: number) => until(() => (results.at(-1) as string[])?.length === count) };
}

test("fetchSockets never fails or counts a publisher while workers and publishers come and go", async () => {
  const [asker, steady] = await cluster().start(2);
  const { socket } = await cluster().client(steady);
  const { results, stop, sees } = keepFetching(asker);
  const dropped: unknown[] = [];

  for (let round = 0; round < 4; round++) {
    const publisher = cluster().publisher();
    const passing = await cluster().worker();
    passing.adapter.on("dropped", (error) => dropped.push(error));
    await cluster().client(passing);
    await publisher.ready();
    await sees(2);
    expect(await asker.io.of("/").adapter.serverCount()).toBe(3);

    await passing.io.close();
    // What the broker took after the goodbye arrives after it: the worker is gone by then, not timed out later.
    await Promise.all([nextEvent(asker.io, "after"), publisher.serverSideEmit("after")]);
    expect(asker.adapter.peers().map(({ id }) => id)).toEqual([steady.adapter.report().id]);
    await publisher.close();
    await sees(1);
  }
  await stop();
  expect(results.filter((ids) => !Array.isArray(ids) || !ids.includes(socket.id!))).toEqual([]);
  expect(dropped).toEqual([]);
});

test("after a kill, calls succeed within seven of the asker's heartbeats", async () => {
  const [asker, steady] = await cluster().start(2);
  const doomed = await workerProcess(cluster());
  const { socket } = await cluster().client(steady);
  await cluster().client(doomed);
  const { results, stop, sees } = keepFetching(asker);
  await sees(2);

  await doomed.program.kill();
  const seconds = jest.fn();
  const clock = setInterval(seconds, 1000);
  cluster().defer(() => clearInterval(clock));
  const hasty = asker.io.timeout(100).fetchSockets();
  await expect(hasty).rejects.toThrow(/^timeout reached: only [01] responses received out of 2$/);
  await sees(1);
  expect(seconds.mock.calls.length).toBeLessThanOrEqual(7);
  await stop();
  expect(results.filter((ids) => !Array.isArray(ids) || !ids.includes(socket.id!))).toEqual([]);
});
