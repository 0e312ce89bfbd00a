import { getRequestListener } from "@hono/node-server";
import { Hono } from "hono";
import { createServer, type Server } from "node:http";
import type { Registry } from "prom-client";
import type { WarrenAdapter, Worker } from "../../adapters";

/** Probes and metrics, on a port of their own so that NGINX never exposes them. */
export function createAdminServer(worker: Worker, adapter: WarrenAdapter, registry: Registry): Server {
  const app = new Hono();
  // A restart does not mend a broker outage, so liveness ignores the broker.
  app.get("/healthz", (context) => context.json({ ok: true }));
  app.get("/readyz", (context) => {
    const { state, error } = adapter.status();
    const ok = worker.isReady();
    const cause = error && { code: error.code, message: error.message };
    return context.json({ ok, state: worker.isDraining() ? "draining" : state, ...cause }, ok ? 200 : 503);
  });
  app.get("/metrics", async (context) =>
    context.body(await registry.metrics(), 200, { "Content-Type": registry.contentType }),
  );

  const listener = getRequestListener(app.fetch, { overrideGlobalObjects: false });
  return createServer((request, response) => void listener(request, response));
}
