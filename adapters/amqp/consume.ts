import type { Channel, ConsumeMessage } from "amqplib";
import type { LinkSession } from "./link";

/** Consumes a queue, and ends the session if the broker cancels the consumer. */
export async function consume(
  session: LinkSession,
  channel: Channel,
  queue: string,
  prefetch: number,
  take: (message: ConsumeMessage) => void,
): Promise<void> {
  await session.expect(channel.prefetch(prefetch));
  await session.expect(
    channel.consume(queue, (message) =>
      message ? take(message) : session.fail(new Error(`the queue ${queue} was deleted`)),
    ),
  );
}
