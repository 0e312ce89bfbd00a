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
