import { once } from "node:events";
import { connect, createServer, type AddressInfo, type Socket } from "node:net";

/** A loopback TCP relay that makes network faults. */
export interface Relay {
  /** The target's URL with the relay's port. */
  url: string;
  port: number;
  /** Connections whose client side is open. */
  connections(): number;
  /** Destroys both sides of every connection. */
  cut(): void;
  /** Destroys the clients' side of every connection; the target is not told. */
  cutClientSide(): void;
  /** Holds back everything in both directions, closes included, on present and new connections. */
  freeze(): void;
  /** Freezes the present connections only, as when a NAT forgets them: new ones work. */
  freezeExisting(): void;
  thaw(): void;
  /** Resets new connections until `accept`. Present ones stay. */
  refuse(): void;
  accept(): void;
  /** Delays each direction by this much, keeping the order. */
  setLatency(ms: number): void;
  /** Holds back what the target sends on the present connections. */
  holdReplies(hold: boolean): void;
  /** Discards what the target sends. */
  dropReplies(drop: boolean): void;
  close(): Promise<void>;
}

const DEFAULT_PORTS = { "amqp:": 5672, "amqps:": 5671, "redis:": 6379, "http:": 80 };

/** One direction of one connection. */
class Lane {
  private readonly queue: { dueAt: number; chunk: Buffer | "end" }[] = [];
  private timer?: NodeJS.Timeout;
  private frozen = false;

  constructor(
    private readonly from: Socket,
    private readonly to: Socket,
  ) {
    to.on("drain", () => this.flush());
  }

  push(chunk: Buffer | "end", delayMs: number): void {
    this.queue.push({ dueAt: Date.now() + delayMs, chunk });
    this.flush();
  }

  setFrozen(frozen: boolean): void {
    this.frozen = frozen;
    this.flush();
  }

  private flush(): void {
    clearTimeout(this.timer);
    if (this.to.destroyed) this.queue.length = 0;
    while (!this.frozen && this.queue.length > 0 && this.queue[0].dueAt <= Date.now()) {
      const { chunk } = this.queue.shift()!;
      if (chunk === "end") this.to.end();
      else this.to.write(chunk);
    }
    if (!this.frozen && this.queue.length > 0) {
      this.timer = setTimeout(() => this.flush(), Math.max(this.queue[0].dueAt - Date.now(), 0)).unref();
    }
    if (this.frozen || this.to.writableNeedDrain) this.from.pause();
    else this.from.resume();
  }
}

/** For Redis Cluster: a relay for each node, behind one handle. The ports that nodes name in their replies are replaced. */
async function startClusterRelay(targetUrl: string): Promise<Relay> {
  const ports = new Map<string, number>();
  const rewrite = (chunk: Buffer) =>
    Buffer.from(
      chunk.toString("latin1").replace(/(?<=:)\d+(?=\r\n)/g, (port) => String(ports.get(port) ?? port)),
      "latin1",
    );
  const nodes = targetUrl.split("//")[1].split(",");
  const relays = await Promise.all(nodes.map((node) => startRelay(`redis://${node}`, rewrite)));
  nodes.forEach((node, i) => ports.set(node.split(":")[1], relays[i].port));
  const onEach = (name: string) => [
    name,
    (...args: unknown[]) => Promise.all(relays.map((relay) => relay[name](...args))),
  ];
  return {
    ...Object.fromEntries(Object.keys(relays[0]).map(onEach)),
    url: `redis+cluster://${relays.map(({ port }) => `127.0.0.1:${port}`).join()}`,
  };
}

export async function startRelay(targetUrl: string, rewrite = (reply: Buffer) => reply): Promise<Relay> {
  if (targetUrl.startsWith("redis+cluster")) return startClusterRelay(targetUrl);
  const url = new URL(targetUrl);
  const target = { host: url.hostname, port: Number(url.port || DEFAULT_PORTS[url.protocol]), noDelay: true };
  const pairs = new Set<{ client: Socket; upstream: Socket; lanes: Lane[]; halfOpen: boolean }>();
  const faults = { frozen: false, refusing: false, droppingReplies: false, latencyMs: 0 };

  const server = createServer({ noDelay: true }, (client) => {
    if (faults.refusing) return void client.resetAndDestroy();
    const upstream = connect(target);
    const [requests, replies] = [new Lane(client, upstream), new Lane(upstream, client)];
    const pair = { client, upstream, lanes: [requests, replies], halfOpen: false };
    pairs.add(pair);

    client.on("data", (chunk) => requests.push(chunk, faults.latencyMs));
    client.on("close", () => pair.halfOpen || requests.push("end", faults.latencyMs));
    upstream.on("data", (chunk) => faults.droppingReplies || replies.push(rewrite(chunk), faults.latencyMs));
    upstream.on("close", () => replies.push("end", faults.latencyMs));
    for (const socket of [client, upstream]) {
      socket.on("error", () => socket.destroy());
      socket.on("close", () => client.destroyed && upstream.destroyed && pairs.delete(pair));
    }
    for (const lane of pair.lanes) lane.setFrozen(faults.frozen);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = server.address() as AddressInfo;
  url.hostname = "127.0.0.1";
  url.port = String(port);

  const setFrozen = (frozen: boolean) => pairs.forEach(({ lanes }) => lanes.forEach((lane) => lane.setFrozen(frozen)));
  const cut = () => pairs.forEach(({ client, upstream }) => [client, upstream].forEach((socket) => socket.destroy()));
  return {
    url: url.href.replace(/\/$/, targetUrl.endsWith("/") ? "/" : ""),
    port,
    connections: () => [...pairs].filter(({ client }) => !client.destroyed).length,
    cut,
    cutClientSide() {
      for (const pair of pairs) {
        pair.halfOpen = true;
        pair.client.destroy();
      }
    },
    freeze: () => setFrozen((faults.frozen = true)),
    freezeExisting: () => setFrozen(true),
    thaw: () => setFrozen((faults.frozen = false)),
    refuse: () => void (faults.refusing = true),
    accept: () => void (faults.refusing = false),
    setLatency: (ms) => void (faults.latencyMs = ms),
    holdReplies: (hold) => pairs.forEach(({ lanes }) => lanes[1].setFrozen(hold)),
    dropReplies: (drop) => void (faults.droppingReplies = drop),
    async close() {
      cut();
      await new Promise((resolve) => server.close(resolve));
    },
  };
}
