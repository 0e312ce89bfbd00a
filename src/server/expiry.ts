import { Counter, type Registry } from "prom-client";
import type { Server } from "socket.io";
import type { ClientSocket } from "./client";
import type { Grants } from "./grants";

const SWEEP_INTERVAL_MS = 1000;

/**
 * Closes the connection of a socket whose token has expired. Its client reconnects, and goes on if it has a fresh token
 * by then. One sweep costs less than a timer for each socket.
 */
export function closeExpiredSockets(io: Server, grants: Grants, registry: Registry): void {
  const expired = new Counter({
    name: "warren_tokens_expired_total",
    help: "Sockets closed because their token expired",
    registers: [registry],
  });

  const timer = setInterval(() => {
    const now = Date.now();
    for (const socket of io.sockets.sockets.values() as Iterable<ClientSocket>) {
      if (socket.conn.readyState !== "open" || !grants.hasExpired(socket, now)) continue;
      expired.inc();
      socket.conn.close();
    }
  }, SWEEP_INTERVAL_MS).unref();
  io.httpServer.once("close", () => clearInterval(timer));
}
