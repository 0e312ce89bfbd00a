import type { Server, Socket } from "socket.io";

/** An Engine.IO connection. Closing it, unlike `socket.disconnect()`, makes a stock client reconnect. */
export type Connection = Socket["conn"];

/** Engine.IO's own table, which its types keep protected. A copy would cost memory for each socket. */
export function connectionsOf(io: Server): Record<string, Connection> {
  return (io.engine as unknown as { clients: Record<string, Connection> }).clients;
}

/** Closes a connection without waiting for its client. */
export function abandon(connection: Connection): void {
  // A polling transport that is already closing would wait 30 s for a request in which to say goodbye.
  (connection.transport as unknown as { shouldClose?: (() => void) | null }).shouldClose?.();
  connection.close(true);
}
