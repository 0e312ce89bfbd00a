import type { ConfirmChannel, Options } from "amqplib";
import type { Outcome } from "./broker";
import type { LinkSession } from "./link";

const OVERSIZE = /message size \d+ is larger than (?:configured )?max size (\d+)/;

/** Publishes for as long as one connection lasts, and tells what became of each message. */
export class SendChannel {
  /** The broker names its limit only as it closes the channel over it. */
  #maxMessageBytes = Infinity;
  #unbound: (() => void) | undefined;

  constructor(
    private readonly exchange: string,
    private readonly session: LinkSession,
    private readonly channel: ConfirmChannel,
  ) {
    channel.on("error", ({ message }: Error) => {
      this.#maxMessageBytes = Number(OVERSIZE.exec(message)?.[1] ?? Infinity);
    });
    // Only a probe is mandatory, so nothing else comes back.
    channel.on("return", () => this.#unbound?.());
  }

  send(routingKeys: readonly string[], message: Buffer, settle: (outcome: Outcome) => void): void {
    // CC rather than BCC, which federation strips.
    const options = routingKeys.length > 1 ? { CC: routingKeys.slice(1) } : undefined;
    this.#publish(routingKeys[0]!, message, options, settle);
  }

  probe(routingKey: string, message: Buffer, unbound: () => void): void {
    this.#unbound = unbound;
    this.#publish(routingKey, message, { mandatory: true }, () => undefined);
  }

  #publish(
    routingKey: string,
    message: Buffer,
    options: Options.Publish | undefined,
    settle: (outcome: Outcome) => void,
  ): void {
    const { session } = this;
    const { length } = message;
    if (session.ended) return queueMicrotask(() => settle("lost"));
    try {
      this.channel.publish(this.exchange, routingKey, message, options, (error: unknown) => {
        if (!error) settle("confirmed");
        else if (length > this.#maxMessageBytes) settle("oversize");
        // amqplib fails the callbacks of a closing channel before it tells anyone that it closes.
        else queueMicrotask(() => settle(session.ended ? "lost" : "partial"));
      });
    } catch (error) {
      session.fail(error);
      queueMicrotask(() => settle("lost"));
    }
  }
}
