import { Registry } from "prom-client";
import { createAdapter, createPublisher } from "../../adapters";
import { EVENT } from "../load/payloads";
import type { Backend, Wiring } from "./backend";

interface Variant {
  routing?: "broadcast";
  lingerMs?: number;
  flushIntervalMs?: number;
  replay?: boolean;
}

/** Warren with the defaults that it ships, but for what the variant names. */
export function warren({ routing, lingerMs, flushIntervalMs, replay }: Variant = {}): Backend {
  const connection = ({ amqpUrl, redisUrl, prefix }: Wiring) => ({
    url: amqpUrl,
    exchange: prefix,
    routing,
    lingerMs,
    redisUrl: replay ? redisUrl : undefined,
  });

  return {
    serve(wiring) {
      const registry = wiring.metered ? new Registry() : undefined;
      const adapter = createAdapter({
        ...connection(wiring),
        flushIntervalMs,
        registry,
        unbindDelayMs: wiring.unbindDelayMs,
      });
      return Promise.resolve({
        options: { adapter, ...(replay && { connectionStateRecovery: {} }) },
        start: () => adapter.ready(),
        flushed: () => adapter.flushed(),
        away: () => adapter.report().away,
        async received() {
          const metric = await registry?.getSingleMetric("warren_events_received_total")?.get();
          return metric?.values[0]?.value ?? NaN;
        },
      });
    },

    async publish(wiring) {
      const publisher = createPublisher(connection(wiring));
      await publisher.ready();
      return {
        emit: (room, data) => void publisher.to(room).emit(EVENT, data),
        emitJson: (room, json) => void publisher.to(room).emitJson(EVENT, json),
        flushed: () => publisher.flushed(),
        close: () => publisher.close(),
      };
    },
  };
}
