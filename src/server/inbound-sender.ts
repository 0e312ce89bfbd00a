import type { ConfirmChannel, Message } from "amqplib";
import { randomBytes } from "node:crypto";
import { Link, type LinkOptions, type LinkSession } from "../../adapters/amqp/link";
import { within } from "../../adapters/base/promises";

export type Outcome = { ok: true } | { ok: false; code: string; message: string };

const CONFIRM_TIMEOUT_MS = 5000;
const CLOSE_TIMEOUT_MS = 1000;
const MAX_PENDING_BYTES = 32 * 1024 * 1024;
/** What a pending event costs beyond its body, so that small ones are bounded too. */
const ENTRY_BYTES = 512;

const failure = (code: string, message: string): Outcome => ({ ok: false, code, message });
const NO_QUEUE = failure("NO_QUEUE_BOUND", "No queue is bound for this event, so it was not kept");
const FULL = failure("BUFFER_FULL", "Too many events are waiting for the broker. This one was not sent");
const UNSENT = failure("BROKER_UNREACHABLE", "The broker is unreachable or blocked. The event was not sent");
const UNCONFIRMED = failure("NOT_CONFIRMED", "The broker did not confirm the event, which may or may not have arrived");
const STOPPING = failure("CLOSED", "The server is stopping. The event was not sent");

interface Entry {
  id: string;
  key: string;
  body: Buffer;
  timer: NodeJS.Timeout;
  /** Undefined once it has been called. */
  report: ((outcome: Outcome) => void) | undefined;
  returned: boolean;
}

/**
 * Publishes to the inbound exchange in order, and reports each message's outcome exactly once, within 5 seconds.
 * A message waits through a short outage. One that may have reached the broker is never sent again.
 */
export class InboundSender {
  readonly #link: Link;
  readonly #idPrefix = randomBytes(9).toString("base64url");
  readonly #unsent = new Set<Entry>();
  readonly #unconfirmed = new Map<string, Entry>();
  #channel: ConfirmChannel | undefined;
  #sequence = 0;
  #pendingBytes = 0;
  #onIdle: (() => void) | undefined;
  #closed = false;

  constructor(
    options: Omit<LinkOptions, "name">,
    private readonly exchange: string,
  ) {
    this.#link = new Link(
      { ...options, name: "inbound" },
      { open: (session) => this.#open(session), status: () => setImmediate(() => this.#flush()) },
    );
  }

  send(key: string, body: Buffer, report: (outcome: Outcome) => void): void {
    if (this.#closed) return report(STOPPING);
    if (this.#pendingBytes + body.length > MAX_PENDING_BYTES) return report(FULL);
    const timer = setTimeout(() => this.#abandon(entry), CONFIRM_TIMEOUT_MS);
    const entry: Entry = { id: `${this.#idPrefix}.${++this.#sequence}`, key, body, timer, report, returned: false };
    this.#pendingBytes += body.length + ENTRY_BYTES;
    this.#unsent.add(entry);
    this.#flush();
  }

  /** Waits briefly for the last events, such as the disconnects of a drain. */
  async close(): Promise<void> {
    this.#closed = true;
    if (this.#pendingBytes > 0)
      await within(CLOSE_TIMEOUT_MS, new Promise<void>((resolve) => (this.#onIdle = resolve)));
    for (const entry of [...this.#unsent, ...this.#unconfirmed.values()]) this.#abandon(entry);
    await this.#link.close();
  }

  async #open(session: LinkSession): Promise<void> {
    const channel = await session.confirmChannel();
    await session.expect(channel.assertExchange(this.exchange, "topic", { durable: true }));
    // The broker returns an unroutable message before it confirms it.
    channel.on("return", ({ properties }: Message) => {
      const entry = this.#unconfirmed.get(properties.messageId as string);
      if (entry) entry.returned = true;
    });
    this.#channel = channel;
  }

  #flush(): void {
    if (!this.#channel || this.#link.status.state !== "ready") return;
    for (const entry of this.#unsent) {
      try {
        this.#publish(this.#channel, entry);
      } catch {
        return; // The channel has just closed. The link reconnects, and flushes again.
      }
      this.#unsent.delete(entry);
      this.#unconfirmed.set(entry.id, entry);
    }
  }

  #publish(channel: ConfirmChannel, entry: Entry): void {
    const properties = {
      mandatory: true,
      persistent: true,
      contentType: "application/json",
      messageId: entry.id,
      timestamp: Math.floor(Date.now() / 1000),
      headers: { "x-warren-version": 1 },
    };
    channel.publish(this.exchange, entry.key, entry.body, properties, (error) => {
      this.#settle(entry, error ? UNCONFIRMED : entry.returned ? NO_QUEUE : { ok: true });
      if (this.#unconfirmed.delete(entry.id)) this.#release(entry);
    });
  }

  /** What was already written stays in the connection's buffer, and counts against the bound, until it is answered. */
  #abandon(entry: Entry): void {
    const wasUnsent = this.#unsent.delete(entry);
    this.#settle(entry, wasUnsent ? UNSENT : UNCONFIRMED);
    if (wasUnsent) this.#release(entry);
  }

  #settle(entry: Entry, outcome: Outcome): void {
    clearTimeout(entry.timer);
    entry.report?.(outcome);
    entry.report = undefined;
  }

  #release({ body }: Entry): void {
    this.#pendingBytes -= body.length + ENTRY_BYTES;
    if (this.#pendingBytes === 0) this.#onIdle?.();
  }
}
