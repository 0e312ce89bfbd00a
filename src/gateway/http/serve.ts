import { getRequestListener, type HttpBindings } from "@hono/node-server";
import type { Hono } from "hono";
import { once } from "node:events";
import { createServer } from "node:http";
import { listen } from "../../program/listen";
import type { GatewaySettings } from "../settings";

/** Longer than the 60 s for which load balancers keep an idle connection, so that it is they who close it. */
const KEEP_ALIVE_TIMEOUT_MS = 75_000;
const MAX_STOP_WAIT_MS = 6000;
const IDLE_CHECK_INTERVAL_MS = 50;

export async function serve(app: Hono<{ Bindings: HttpBindings }>, { host, port }: GatewaySettings) {
  const respond = getRequestListener(app.fetch);
  const server = createServer({ keepAliveTimeout: KEEP_ALIVE_TIMEOUT_MS }, (request, response) => {
    // A caller that never pauses would otherwise keep its connection busy until it is cut.
    if (!server.listening) response.setHeader("Connection", "close");
    void respond(request, response);
  });

  async function close(): Promise<void> {
    const idleCheck = setInterval(() => server.closeIdleConnections(), IDLE_CHECK_INTERVAL_MS);
    const deadline = setTimeout(() => server.closeAllConnections(), MAX_STOP_WAIT_MS);
    await once(server.close(), "close");
    clearInterval(idleCheck);
    clearTimeout(deadline);
  }
  return { port: await listen(server, host, port, "GATEWAY_PORT"), close };
}
