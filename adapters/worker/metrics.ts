import { Counter, Gauge, type Registry } from "prom-client";

export function createWorkerMetrics(registry: Registry | undefined) {
  const registers = registry ? [registry] : [];
  return {
    away: new Gauge({ name: "warren_sockets_away", help: "Connections whose key another worker owns", registers }),
    draining: new Gauge({ name: "warren_draining", help: "1 while the worker is shutting down", registers }),
    returns: new Counter({ name: "warren_returns_total", help: "Connections sent to their key's owner", registers }),
    handshakesRefused: new Counter({
      name: "warren_handshakes_refused_total",
      help: "Requests refused before Engine.IO saw them",
      labelNames: ["reason"],
      registers,
    }),
    eventsRefused: new Counter({
      name: "warren_client_events_refused_total",
      help: "Events from clients that were over a limit",
      labelNames: ["code"],
      registers,
    }),
  };
}
