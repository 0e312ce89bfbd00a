import type { Registry } from "prom-client";
import { metricsOn } from "../base/metrics";

export function createWorkerMetrics(registry: Registry | undefined) {
  const { counter, gauge } = metricsOn(registry);
  return {
    away: gauge("warren_sockets_away", "Connections whose key another worker owns"),
    draining: gauge("warren_draining", "1 while the worker is shutting down"),
    returns: counter("warren_returns_total", "Connections sent to their key's owner"),
    badHandshakes: counter("warren_handshakes_refused_total", "Requests refused before Engine.IO saw them", "reason"),
    badEvents: counter("warren_client_events_refused_total", "Packets from clients that were over a limit", "code"),
  };
}
