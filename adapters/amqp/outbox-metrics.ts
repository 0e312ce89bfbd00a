import { Gauge, type Counter, type Registry } from "prom-client";
import { counter } from "../base/metrics";

/** What an outbox counts. */
export class OutboxMetrics {
  readonly published: Counter.Internal;
  readonly partial: Counter.Internal;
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
    this.partial = bySender("warren_events_partial_total", "Published events that some queue could not take");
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
