import { connect } from "amqplib";
import { Redis } from "ioredis";
import { startRabbitMq } from "../../src/stack/rabbitmq";
import { startRedis } from "../../src/stack/redis";
import type { Service } from "../contenders/catalog";
import type { Options } from "./options";

export interface Broker {
  url: string;
  /** Unknown for a server that the benchmark did not start, whose CPU is then not reported. */
  readonly pid?: number;
  stop?(): Promise<void>;
}

/** By default Redis cuts off a subscriber that is 32 MB behind, which would fail its adapters in a flood. */
const PATIENT_REDIS = ["--client-output-buffer-limit", "pubsub", "0", "0", "0"];

/** The RabbitMQ and the Redis that scenarios share, each started when first needed. */
export class Brokers {
  readonly versions: Partial<Record<Service, string>> = {};
  readonly #started = new Map<Service, Promise<Broker>>();

  constructor(private readonly options: Options) {}

  get(service: Service): Promise<Broker> {
    if (!this.#started.has(service)) this.#started.set(service, this.#start(service));
    return this.#started.get(service)!;
  }

  /** A later `get` starts a new one. */
  async stop(): Promise<void> {
    await Promise.allSettled([...this.#started.values()].map(async (broker) => (await broker).stop?.()));
    this.#started.clear();
  }

  async #start(service: Service): Promise<Broker> {
    const url = service === "redis" ? this.options.redisUrl : this.options.amqpUrl;
    const broker = url ? { url } : await (service === "redis" ? startRedis({ args: PATIENT_REDIS }) : startRabbitMq());
    this.versions[service] = await (service === "redis" ? redisVersion : rabbitMqVersion)(broker.url);
    return broker;
  }
}

export async function rabbitMqVersion(url: string): Promise<string> {
  const connection = await connect(url);
  const { version } = connection.connection.serverProperties;
  await connection.close();
  return version;
}

async function redisVersion(url: string): Promise<string> {
  const redis = new Redis(url, { lazyConnect: true, retryStrategy: () => null });
  await Promise.race([redis.connect(), new Promise((_, reject) => redis.on("error", reject))]);
  const info = await redis.info("server");
  await redis.quit();
  return /redis_version:(\S+)/.exec(info)?.[1] ?? "unknown";
}
