// A backend that sends a fixed number of events, as fast as one way into the cluster takes them.
import { connect } from "amqplib";
import autocannon from "autocannon";
import { Redis } from "ioredis";
import type { Wiring } from "../contenders/backend";
import { loadBackend } from "../contenders/catalog";
import { nowUs } from "../load/clock";
import { chatMessage, EVENT } from "../load/payloads";
import { audiencePicker, type Audience } from "../load/population";
import { flood } from "../load/schedule";
import { writeStamp } from "../load/stamp";
import { answerCalls } from "./rpc";

export interface Entrances {
  wiring: Wiring;
  gatewayUrl: string;
  apiKey: string;
  bridge: { redisUrl: string; prefix: string };
}

export type Entrance = keyof typeof senders;

const HTTP_BATCH = 100;
const HTTP_CONNECTIONS = { single: 100, batched: 10 };
const HTTP_TIMEOUT_SECONDS = 60;

let entrances: Entrances;
let pick: () => Audience;
let payload: (stamp: string) => object;
const sequences: number[] = [];
let startUs: number | undefined;

function nextEvent(): { room: string; data: object } {
  const { id, room } = pick();
  sequences[id] ??= 0;
  startUs ??= nowUs();
  return { room, data: payload(writeStamp(id, 0, sequences[id]++, startUs)) };
}

function nextJsonEvent(): object {
  const { room, data } = nextEvent();
  return { rooms: [room], event: EVENT, data };
}

async function post(requests: number, connections: number, body: () => unknown): Promise<void> {
  const { errors, non2xx } = await autocannon({
    url: `${entrances.gatewayUrl}/v1/publish`,
    method: "POST",
    headers: { authorization: `Bearer ${entrances.apiKey}`, "content-type": "application/json" },
    connections: Math.min(connections, requests),
    amount: requests,
    timeout: HTTP_TIMEOUT_SECONDS,
    sampleInt: 50,
    requests: [{ setupRequest: (request) => ({ ...request, body: JSON.stringify(body()) }) }],
  });
  if (errors + non2xx > 0) throw new Error(`${errors} requests failed and ${non2xx} were refused`);
}

const senders = {
  async node(count: number) {
    const sender = await (await loadBackend(entrances.wiring.contender)).publish(entrances.wiring);
    const send = () => {
      const { room, data } = nextEvent();
      sender.emit(room, data);
    };
    await flood(count, send, () => sender.flushed());
    await sender.close();
  },

  httpSingle: (count: number) => post(count, HTTP_CONNECTIONS.single, nextJsonEvent),

  httpBatched: (count: number) =>
    post(count / HTTP_BATCH, HTTP_CONNECTIONS.batched, () => Array.from({ length: HTTP_BATCH }, nextJsonEvent)),

  async queue(count: number) {
    const connection = await connect(entrances.wiring.amqpUrl, { noDelay: true });
    const channel = await connection.createConfirmChannel();
    const send = () =>
      channel.sendToQueue(`${entrances.wiring.prefix}.ingest`, Buffer.from(JSON.stringify(nextJsonEvent())));
    await flood(count, send, () => channel.waitForConfirms());
    await connection.close();
  },

  async bridge(count: number) {
    const { redisUrl, prefix } = entrances.bridge;
    const redis = new Redis(redisUrl, { enableAutoPipelining: true });
    await redis.ping();
    const send = () => {
      const { room, data } = nextEvent();
      void redis.publish(prefix + room, JSON.stringify(data));
    };
    await flood(count, send, () => redis.ping());
    await redis.quit();
  },
};

const api = {
  prepare(to: Entrances, audiences: Audience[], bytes: number): void {
    entrances = to;
    pick = audiencePicker(audiences, 1);
    payload = chatMessage(bytes);
  },

  /** Returns when the first event was made. */
  async feed(entrance: Entrance, count: number): Promise<number> {
    startUs = undefined;
    await senders[entrance](count);
    return startUs!;
  },
};

export type FeederApi = typeof api;

answerCalls(api);
