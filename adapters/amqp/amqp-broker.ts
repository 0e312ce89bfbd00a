import type { Channel, ConfirmChannel, ConsumeMessage } from "amqplib";
import type { Broker, Inbox, InboxHandlers, InboxOptions, Sender } from "./broker";
import { Link, type LinkOptions, type Session } from "./link";
import type { Status } from "./status";

/** Messages that the broker hands over ahead of their acknowledgement. The queue's cap counts only the rest. */
const PREFETCH = 256;
/** One acknowledgement covers this many messages, since each is a message to the broker too. */
const ACK_EVERY = 64;
const OVERFLOW_NOTICE_INTERVAL_MS = 1000;
const OWN_QUEUE = { exclusive: true, autoDelete: true, durable: false };

/** RabbitMQ. Sending and receiving have a connection each, because an alarm blocks whichever connection publishes. */
export class AmqpBroker implements Broker {
  constructor(
    private readonly exchange: string,
    private readonly linkOptions: Omit<LinkOptions, "name">,
  ) {}

  openSender(name: string, status: (status: Status) => void): Sender {
    let current: { session: Session; channel: ConfirmChannel } | undefined;
    const open = async (session: Session): Promise<void> => {
      const channel = await session.confirmChannel();
      await this.#declareExchange(channel);
      current = { session, channel };
    };
    const link = new Link({ ...this.linkOptions, name: `${name} (send)` }, { open, status });
    return {
      send: (routingKeys, message, settle) => {
        if (!current || current.session.ended) return queueMicrotask(() => settle("lost"));
        const { session, channel } = current;
        // CC rather than BCC, which federation strips.
        const options = routingKeys.length > 1 ? { CC: routingKeys.slice(1) } : undefined;
        try {
          channel.publish(this.exchange, routingKeys[0]!, message, options, (error: unknown) => {
            if (!error) settle("confirmed");
            // amqplib fails the callbacks of a closing channel before it tells anyone that it closes.
            else queueMicrotask(() => settle(session.ended ? "lost" : "refused"));
          });
        } catch (error) {
          session.fail(error);
          queueMicrotask(() => settle("lost"));
        }
      },
      close: () => link.close(),
    };
  }

  openInbox({ role, id, routingKeys, maxBytes }: InboxOptions, handlers: InboxHandlers): Inbox {
    let current: Session | undefined;
    let generation = 0;
    const open = async (session: Session): Promise<void> => {
      current = session;
      // A new name each time: the broker may not have noticed yet that the last connection is gone.
      const suffix = `${id}.${++generation}`;
      const queue = `${this.exchange}.${role}.${suffix}`;
      const channel = await session.channel();
      await this.#declareExchange(channel);
      const overflow = handlers.overflowed && `${this.exchange}.overflow.${suffix}`;
      if (overflow) await watchOverflow(session, overflow, handlers);
      await channel.assertQueue(queue, {
        ...OWN_QUEUE,
        arguments: { "x-max-length-bytes": maxBytes },
        ...(overflow && { deadLetterExchange: "", deadLetterRoutingKey: overflow }),
      });
      await consume(session, channel, queue, handlers);

      const failing = (error: unknown): never => {
        session.fail(error);
        throw error;
      };
      const bind = (key: string): Promise<unknown> => channel.bindQueue(queue, this.exchange, key).catch(failing);
      const unbind = (key: string): Promise<unknown> => channel.unbindQueue(queue, this.exchange, key).catch(failing);
      for (const key of routingKeys) await bind(key);
      if (!session.ended) await handlers.opened?.({ bind, unbind });
    };
    const name = `${this.exchange} ${role} ${id} (receive)`;
    const link = new Link({ ...this.linkOptions, name }, { open, status: (status) => handlers.status(status) });
    return { rebuild: (reason) => current?.fail(reason), close: () => link.close() };
  }

  async #declareExchange(channel: Channel): Promise<void> {
    await channel.assertExchange(this.exchange, "direct", { durable: true });
  }
}

async function consume(session: Session, channel: Channel, queue: string, handlers: InboxHandlers): Promise<void> {
  // Delivery tags count from 1, so the number of finished messages is a tag that frees as many places.
  let finished = 0;
  const done = (): void => {
    if (++finished % ACK_EVERY === 0) acknowledge(session, channel, finished);
  };
  await channel.prefetch(PREFETCH);
  await channel.consume(queue, (message) => {
    if (message) handlers.message(message.content, message.fields.routingKey, done);
    else session.fail(new Error(`the queue ${queue} was deleted`));
  });
}

/** A full queue drops its oldest message silently. Dead-lettering it to a queue of length 1 makes that heard. */
async function watchOverflow(session: Session, queue: string, handlers: InboxHandlers): Promise<void> {
  const channel = await session.channel();
  await channel.assertQueue(queue, { ...OWN_QUEUE, maxLength: 1 });
  await channel.prefetch(1);
  await channel.consume(queue, (message) => {
    if (!message) return session.fail(new Error(`the queue ${queue} was deleted`));
    handlers.overflowed?.();
    setTimeout(acknowledge, OVERFLOW_NOTICE_INTERVAL_MS, session, channel, message.fields.deliveryTag).unref();
  });
}

function acknowledge(session: Session, channel: Channel, deliveryTag: number): void {
  if (session.ended) return;
  try {
    channel.ack({ fields: { deliveryTag } } as ConsumeMessage, true);
  } catch (error) {
    session.fail(error);
  }
}
