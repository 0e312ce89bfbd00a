import type { ConfirmChannel } from "amqplib";
import { Link, type Session } from "../../../adapters/amqp/link";
import { within } from "../../../adapters/wire/promises";
import type { GatewaySettings } from "../settings";
import { Forwarder, type IngestParts } from "./forwarder";
import { declareQueues } from "./queues";

/** Room for one batch under way and the next one gathering. */
const PREFETCH_MESSAGES = 1000;
const HANDOVER_TIMEOUT_MS = 2000;

/** Consumes `<exchange>.ingest`, where backends put plain JSON events without computing a routing key. */
export class Ingest {
  private readonly link: Link;
  private current: { channel: ConfirmChannel; forwarder: Forwarder } | undefined;

  constructor(
    urls: string[],
    private readonly settings: GatewaySettings,
    private readonly parts: IngestParts,
  ) {
    const { tls, heartbeatSeconds } = settings.connection;
    this.link = new Link(
      { urls, tls, heartbeatSeconds, logger: parts.logger, name: "ingest" },
      { open: (session) => this.open(session) },
    );
  }

  get status() {
    return this.link.status;
  }

  /** It does not cancel the consumer: the next gateway would start while this one still held earlier messages. */
  async close(): Promise<void> {
    await within(HANDOVER_TIMEOUT_MS, this.finishBatch());
    await this.link.close();
  }

  private async finishBatch(): Promise<void> {
    await this.current?.forwarder.stop();
    // Closing the connection could overtake the last acknowledgement. A round trip on its channel cannot.
    await this.current?.channel.prefetch(PREFETCH_MESSAGES);
  }

  private async open(session: Session): Promise<void> {
    void this.current?.forwarder.stop();
    const channel = await session.confirmChannel();
    const forwarder = new Forwarder(channel, (error) => session.fail(error), this.settings, this.parts);
    this.current = { channel, forwarder };
    const queue = await declareQueues(channel, this.settings.connection.exchange);
    await channel.prefetch(PREFETCH_MESSAGES);
    await channel.consume(queue, (message) => {
      if (message) forwarder.add(message);
      else session.fail(new Error(`The queue ${queue} was deleted`));
    });
  }
}
