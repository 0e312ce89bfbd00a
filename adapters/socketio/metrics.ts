import { Histogram, type Registry } from "prom-client";
import { counter } from "../base/metrics";
import { GAP_REASONS } from "./gap";

const LATENCY_BUCKETS_SECONDS = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10];

/** What a worker counts. No metric has a label for a tenant, a room or a key. */
export function createCounters(registry: Registry | undefined) {
  const name = "warren_delivery_latency_seconds";
  const help = "From the emit of a batch's first event until this worker has handed the batch to its sockets";
  const gaps = counter(registry, "warren_gaps_total", "Times that sockets were told of possible loss", ["reason"]);
  // Prometheus sees no increase in a series that first appears at 1.
  for (const reason of GAP_REASONS) gaps.inc({ reason }, 0);
  return {
    messages: counter(registry, "warren_messages_received_total", "Broker messages with events or commands"),
    received: counter(registry, "warren_events_received_total", "Events received from other processes"),
    wasted: counter(registry, "warren_events_wasted_total", "Received events that no socket here was meant for"),
    delivered: counter(registry, "warren_events_delivered_total", "Events written to sockets, once for each socket"),
    binds: counter(registry, "warren_binds_total", "Prefix keys bound"),
    unbinds: counter(registry, "warren_unbinds_total", "Prefix keys unbound"),
    dropped: counter(registry, "warren_dropped_total", "Messages and events dropped on the way in", ["reason"]),
    gaps,
    evictions: counter(registry, "warren_evictions_total", "Clients disconnected for not keeping up"),
    recoveries: counter(registry, "warren_recoveries_total", "Attempts to resume a session", ["result"]),
    latency:
      (registry?.getSingleMetric(name) as Histogram | undefined) ??
      new Histogram({ name, help, buckets: LATENCY_BUCKETS_SECONDS, registers: registry ? [registry] : [] }),
  };
}

export type Counters = ReturnType<typeof createCounters>;
