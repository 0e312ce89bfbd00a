// A worker reduced to what the broker sees of it: one exclusive queue and its bindings.
import { connect, type Channel } from "amqplib";
import { answerCalls } from "./rpc";

/** A channel binds one key at a time. */
const CHANNELS = 64;

let channels: Channel[];

const api = {
  async declare(amqpUrl: string, queue: string): Promise<void> {
    const connection = await connect(amqpUrl, { noDelay: true });
    channels = await Promise.all(Array.from({ length: CHANNELS }, () => connection.createChannel()));
    await channels[0]!.assertQueue(queue, { exclusive: true, autoDelete: true, durable: false });
  },

  async bind(queue: string, exchange: string, keys: string[]): Promise<void> {
    const waiting = keys.values();
    await Promise.all(
      channels.map(async (channel) => {
        for (const key of waiting) await channel.bindQueue(queue, exchange, key);
      }),
    );
  },
};

export type BinderApi = typeof api;

answerCalls(api);
