import { createHash } from "node:crypto";
import { once } from "node:events";
import { createServer, type AddressInfo, type Socket } from "node:net";
import { Redis } from "ioredis";

const SLOTS = 16_384;
const KEYLESS = new Set(["PING", "SCAN", "PUBLISH"]);

/**
 * Stands in for the proxy of Redis Enterprise, by its documented rules: a command goes to the shard of its key, `EXISTS`
 * may span shards, a script's declared keys must share a slot, and its undeclared ones are not checked. A script that
 * declares none goes to each shard in turn. It denies `INFO`. `shardUrls` may be added to while it runs.
 */
export async function startShardingProxy(shardUrls: string[]) {
  const sockets = new Set<Socket>();
  const server = createServer((socket) => {
    const links: Redis[] = [];
    const shard = (n: number) => {
      const index = n % shardUrls.length;
      return (links[index] ??= new Redis(shardUrls[index], { protocol: 2, enableReadyCheck: false }));
    };
    let turn = 0;
    async function run([command, ...args]: Buffer[]): Promise<unknown> {
      const name = String(command).toUpperCase();
      if (name === "INFO") throw new Error("NOPERM this user has no permissions to run the 'info' command");
      if (name === "HELLO" || name === "CLIENT") throw new Error(`ERR unknown command '${name}'`);
      if (name === "EXISTS") {
        const counts = await Promise.all(args.map((key) => shard(slotOf(key)).exists(key)));
        return counts.reduce((sum, count) => sum + count);
      }
      const keys = name.startsWith("EVAL")
        ? args.slice(2, 2 + Number(args[1]))
        : args.slice(0, KEYLESS.has(name) ? 0 : 1);
      const slots = [...new Set(keys.map(slotOf))];
      if (slots.length > 1) throw new Error("CROSSSLOT Keys in request don't hash to the same slot");
      return shard(slots[0] ?? turn++).callBuffer(name, args);
    }

    let [unread, answered] = [Buffer.alloc(0), Promise.resolve()];
    sockets.add(socket.setNoDelay());
    socket.on("error", () => undefined).on("close", () => links.forEach((link) => link.disconnect()));
    socket.on("data", (chunk) => {
      unread = Buffer.concat([unread, chunk]);
      for (let request = parse(unread); request; request = parse(unread)) {
        unread = unread.subarray(request.bytes);
        const reply = run(request.words).then(encode, ({ message }) => Buffer.from(`-${message}\r\n`));
        answered = answered.then(async () => void socket.write(await reply));
      }
    });
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const cut = () => sockets.forEach((socket) => socket.destroy());
  return {
    url: `redis://127.0.0.1:${(server.address() as AddressInfo).port}`,
    cut,
    stop() {
      server.close();
      cut();
    },
  };
}

function slotOf(key: Buffer): number {
  const tag = /\{([^}]+)\}/.exec(String(key))?.[1] ?? key;
  return createHash("sha1").update(tag).digest().readUInt16BE() % SLOTS;
}

/** The first request in `input`, if it has arrived whole. */
function parse(input: Buffer): { words: Buffer[]; bytes: number } | undefined {
  let at = 0;
  const readLength = () => {
    const [start, end] = [at + 1, input.indexOf("\r\n", at)];
    at = end + 2;
    return end === -1 ? Infinity : Number(input.subarray(start, end));
  };
  const [count, words] = [readLength(), [] as Buffer[]];
  while (words.length < count) {
    const length = count === Infinity ? Infinity : readLength();
    if (at + length + 2 > input.length) return undefined;
    words.push(input.subarray(at, at + length));
    at += length + 2;
  }
  return { words, bytes: at };
}

function encode(reply: unknown): Buffer {
  if (reply === null) return Buffer.from("$-1\r\n");
  if (Array.isArray(reply)) return Buffer.concat([Buffer.from(`*${reply.length}\r\n`), ...reply.map(encode)]);
  if (!Buffer.isBuffer(reply)) return Buffer.from(`:${Number(reply)}\r\n`);
  return Buffer.concat([Buffer.from(`$${reply.length}\r\n`), reply, Buffer.from("\r\n")]);
}
