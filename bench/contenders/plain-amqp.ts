import { connect } from "amqplib";
import { routingKey } from "../../adapters/routing/routing-key";
import { EVENT } from "../load/payloads";
import type { Backend, Wiring } from "./backend";

async function openExchange({ amqpUrl, prefix }: Wiring) {
  const connection = await connect(amqpUrl, { noDelay: true });
  const channel = await connection.createChannel();
  await channel.assertExchange(prefix, "direct", { durable: false });
  return { connection, channel };
}

/**
 * RabbitMQ under stock Socket.IO in the usual way: a message for each event, parsed by each worker that receives it.
 * It uses neither confirms nor acknowledgements, which is the least that this design can cost.
 */
export function plainAmqp(routing: "broadcast" | "prefix"): Backend {
  const keys = new Map<string, string>();
  const keyOf = (room: string): string => {
    if (routing === "broadcast") return "";
    if (!keys.has(room)) keys.set(room, routingKey(room.split("/")[0]!));
    return keys.get(room)!;
  };

  return {
    async serve(wiring) {
      const { connection, channel } = await openExchange(wiring);
      const { queue } = await channel.assertQueue("", { exclusive: true, autoDelete: true, durable: false });
      const binds = new Map<string, Promise<unknown>>();
      let received = 0;
      return {
        async start(io) {
          io.on("connection", (socket) => {
            for (const room of socket.rooms) {
              if (room === socket.id || binds.has(keyOf(room))) continue;
              binds.set(keyOf(room), channel.bindQueue(queue, wiring.prefix, keyOf(room)));
            }
          });
          await channel.consume(
            queue,
            (message) => {
              if (!message) return;
              received++;
              const { room, data } = JSON.parse(message.content.toString()) as { room: string; data: unknown };
              // Socket.IO would encode the packet before it found the room empty.
              if (io.sockets.adapter.rooms.has(room)) io.to(room).emit(EVENT, data);
            },
            { noAck: true },
          );
        },
        flushed: () => Promise.all(binds.values()),
        received: () => received,
        close: () => connection.close(),
      };
    },

    async publish(wiring) {
      const { connection, channel } = await openExchange(wiring);
      return {
        emit: (room, data) => channel.publish(wiring.prefix, keyOf(room), Buffer.from(JSON.stringify({ room, data }))),
        flushed: () => channel.checkExchange(wiring.prefix),
        close: () => connection.close(),
      };
    },
  };
}
