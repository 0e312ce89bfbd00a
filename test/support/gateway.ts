import { connect } from "amqplib";
import { Redis } from "ioredis";
import { pino } from "pino";
import { startGateway } from "../../src/gateway/gateway";
import { readGatewaySettings } from "../../src/gateway/settings";
import { answersOk, startGatewayProgram } from "../../src/stack/program";
import { amqpUrl, redisUrl } from "./services";
import { until } from "./wait";
import { afterTest, type Client } from "./worker";

export const API_KEY = "a-key-for-tests";

type Env = Record<string, string | undefined>;

export function apiAt(url: string) {
  return {
    url,
    /** A GET, or a POST if there is a body. A string or a Buffer is sent as it is. */
    async call(path: string, body?: unknown, headers: Record<string, string> = {}) {
      const isRaw = body === undefined || typeof body === "string" || Buffer.isBuffer(body);
      const response = await fetch(url + path, {
        method: body === undefined ? "GET" : "POST",
        headers: { Authorization: `Bearer ${API_KEY}`, ...headers },
        body: isRaw ? (body as any) : JSON.stringify(body),
      });
      return { status: response.status, headers: response.headers, body: (await response.json()) as any };
    },
    async metric(series: string): Promise<number> {
      const lines = (await (await fetch(`${url}/metrics`)).text()).split("\n");
      return Number(lines.find((line) => line.startsWith(`${series} `))?.slice(series.length) ?? 0);
    },
  };
}

/** A gateway inside the test's process. */
export async function embedGateway(env: Env, { waitUntilReady = true } = {}) {
  let log = "";
  const logger = pino({ level: "debug" }, { write: (line) => void (log += line) });
  const gateway = await startGateway(readGatewaySettings({ GATEWAY_PORT: "0", API_KEY, ...env }), { logger });
  afterTest(() => gateway.close());
  const url = `http://127.0.0.1:${gateway.port}`;
  if (waitUntilReady) await until(() => answersOk(`${url}/readyz`));
  return { ...apiAt(url), close: () => gateway.close(), log: () => log };
}

/** `warren gateway` as a process of its own. */
export async function spawnGateway(env: Env) {
  const { program, url } = await startGatewayProgram({ API_KEY, ...env });
  afterTest(() => program.kill());
  const api = apiAt(url);
  const call: typeof api.call = (...request) =>
    api.call(...request).catch((cause) => {
      throw new Error(`The gateway did not answer. It last wrote:\n${program.output().slice(-2000)}`, { cause });
    });
  return Object.assign(program, api, { call });
}

/** What a backend in another language has: a bare AMQP channel. */
export async function openChannel(url = amqpUrl()) {
  const connection = await connect(url);
  connection.on("error", () => undefined);
  afterTest(() => connection.close().catch(() => undefined));
  return connection.createConfirmChannel();
}

export function openRedis(url = redisUrl()): Redis {
  const redis = new Redis(url).on("error", () => undefined);
  afterTest(() => redis.disconnect());
  return redis;
}

/** The first argument of each event so far, once the client has had one whose first argument is `last`. */
export async function dataUntil(client: Client, last: unknown): Promise<unknown[]> {
  const data = () => client.events.map(([, first]) => first);
  await until(() => data().includes(last), `the event ${JSON.stringify(last)}`);
  return data();
}

export const message = (data: unknown, room = "acme") => ({ rooms: [room], event: "message", data });

export const numbers = (count: number, from = 0) => Array.from({ length: count }, (_, index) => from + index);
