import { Counter, Gauge, type Registry } from "prom-client";

/** Finds or registers a counter, so that an adapter and publishers can share a registry, or have none. */
export function counter(
  registry: Registry | undefined,
  name: string,
  help: string,
  labelNames: string[] = [],
): Counter {
  const known = registry?.getSingleMetric(name) as Counter | undefined;
  return known ?? new Counter({ name, help, labelNames, registers: registry ? [registry] : [] });
}

/** Registers a gauge that is read when it is scraped, in place of any of the same name. */
export function gauge(
  registry: Registry | undefined,
  name: string,
  help: string,
  read: () => number | Promise<number>,
): void {
  if (!registry) return;
  registry.removeSingleMetric(name);
  new Gauge({
    name,
    help,
    registers: [registry],
    async collect() {
      this.set(await read());
    },
  });
}

/** What an outbox counts. */
export class OutboxMetrics {
  readonly published: Counter.Internal;
  readonly unlogged: Counter.Internal;
  readonly bytes: Gauge.Internal<string>;
  readonly #failures: Counter;

  constructor(
    registry: Registry | undefined,
    private readonly sender: "adapter" | "publisher",
  ) {
    const bySender = (name: string, help: string): Counter.Internal => {
      const child = counter(registry, name, help, ["sender"]).labels(sender);
      child.inc(0);
      return child;
    };
    this.published = bySender("warren_events_published_total", "Events and commands that the broker confirmed");
    this.unlogged = bySender("warren_events_unlogged_total", "Events published while the replay log was out of reach");
    this.#failures = counter(registry, "warren_publish_failures_total", "Events refused or given up", [
      "sender",
      "code",
    ]);
    const name = "warren_outbox_bytes";
    const registers = registry ? [registry] : [];
    const bytes =
      (registry?.getSingleMetric(name) as Gauge | undefined) ??
      new Gauge({ name, help: "Bytes that wait for the broker's confirm", labelNames: ["sender"], registers });
    this.bytes = bytes.labels(sender);
    this.bytes.inc(0);
  }

  failed(code: string, events: number): void {
    this.#failures.inc({ sender: this.sender, code }, events);
  }
}
