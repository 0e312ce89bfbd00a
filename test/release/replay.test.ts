import msgpack from "socket.io-msgpack-parser";
import { serverSide, useCluster } from "../support/cluster";
import { drop, gone, RECOVERY, resume } from "../support/resuming";
import { until } from "../support/wait";
import { ALL_IN_REDIS, allEvents, LATEST_IN_REDIS, loadKeys, sample } from "./load";

const cluster = useCluster();

const MISSED = [
  "private",
  "before the leave",
  "after the join",
  "from a worker",
  { n: 1, text: "héllo" },
  { n: 2, text: "héllo" },
  Buffer.from([0, 247, 255]),
  "two rooms",
  "everyone",
  "socket id",
  "last",
].map((value) => ["missed", value, expect.any(String)]);

/** Today's worker on a sample's keys, and a stock client that last heard from the sample's release. */
async function comeBack(name: string, redisUrl: string, options = {}) {
  const { client: saved, padding, redis } = sample(name);
  await loadKeys(cluster(), redisUrl, redis);
  const worker = await cluster().worker({ redisUrl }, { ...RECOVERY, ...options });
  const connected = new Promise<any>((resolve) => worker.io.once("connection", resolve));
  const client = await cluster().client(worker, [], { auth: { pid: saved.pid, offset: saved.offset }, ...options });
  return { worker, client, saved, padding, socket: await connected };
}

describe.each([
  ...ALL_IN_REDIS.map(([folder, url]) => [`${folder}/replay`, url] as const),
  ...LATEST_IN_REDIS.map(([folder, url]) => [`${folder}/replay-large`, url] as const),
])("%s", (name, url) => {
  test("gives a client its id, data and rooms, and just what it missed", async () => {
    const { client, saved, padding, socket } = await comeBack(name, url());
    expect(socket).toMatchObject({ id: saved.id, recovered: true });
    expect(socket.data).toEqual({ user: "ann", roles: ["editor"], padding });
    await client.received(MISSED.length);
    expect(await allEvents(cluster().publisher({ redisUrl: url() }), client)).toEqual(MISSED);
    expect(socket.rooms).toEqual(new Set([saved.id, "acme/news", "acme/muted"]));
    expect(client.gaps).toEqual([]);
  });

  test("takes today's events, and today's save of its session", async () => {
    const { worker, client, saved, padding } = await comeBack(name, url());
    const publisher = cluster().publisher({ redisUrl: url() });
    await client.received(MISSED.length);
    await allEvents(publisher, client);
    // From here on it uses the offset that it has been given.
    client.socket.auth = {};
    drop(client);
    await gone(worker);
    for (const room of ["acme/news", "acme/old", saved.id]) await publisher.to(room).emit("missed", room);
    expect(await resume(client, worker)).toBe(true);
    expect((await allEvents(publisher, client)).map(([, room]) => room)).toEqual(["acme/news", saved.id]);
    expect(serverSide(worker, client).data).toEqual({ user: "ann", roles: ["editor"], padding });
  });
});

describe.each(LATEST_IN_REDIS)("%s", (folder, url) => {
  test("has its logged commands carried out, in their places among the events", async () => {
    const { worker, client, saved } = await comeBack(`${folder}/commands`, url());
    Object.assign(client.socket, { auth: {}, _lastOffset: saved.offset });
    // Each missed join ends the connection, so that the next resume reads the new room's log.
    for (let joins = 2; joins > 0; joins--) expect(await resume(client, worker)).toBe(true);
    await until(() => !client.socket.active, "the missed disconnect");
    expect(client.values()).toEqual(["joined", "subscribed"]);
  });

  test("has a custom parser's packet replayed with what JSON would not keep", async () => {
    const { client } = await comeBack(`${folder}/custom-parser`, url(), { parser: msgpack });
    expect(await client.received(1)).toEqual([["missed", new Date(86_400_000), expect.any(String)]]);
  });

  test("lets no resume cross its hole", async () => {
    const { worker, socket } = await comeBack(`${folder}/hole`, url());
    expect(socket.recovered).toBe(false);
    expect(await worker.metric("warren_recoveries_total", { result: "log-incomplete" })).toBe(1);
  });
});
