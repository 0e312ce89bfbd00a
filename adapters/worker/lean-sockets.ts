import { IncomingMessage } from "node:http";
import { Socket as TcpSocket } from "node:net";
import type { Server, Socket } from "socket.io";
import { eachNamespace, tcpSocketOf, type Connection } from "../delivery/internals";

/** What Node and Engine.IO put on a request. Anything else is a middleware's, such as `session`, and is kept. */
const HTTP_FIELDS = new Set([...Object.keys(new IncomingMessage(new TcpSocket())), "res", "cleanup"]);

/** Frees what each socket needed only to connect: after the application's listeners, and again after an upgrade. */
export function keepSocketsLean(io: Server): void {
  eachNamespace(io, (namespace) => namespace.on("connection", (socket: Socket) => setImmediate(trimHandshake, socket)));
  io.engine.on("connection", (connection: Connection) => {
    if (connection.transport.name === "polling")
      connection.once("upgrade", () => setImmediate(replaceFirstRequest, connection));
  });
}

/** Most clients send the same host, origin, languages and user agent, so sockets can share one copy of each. */
function trimHandshake({ handshake, request }: Socket): void {
  for (const fields of [handshake.headers, handshake.query]) {
    for (const [name, value] of Object.entries(fields)) if (typeof value === "string") fields[name] = shared(value);
  }
  handshake.time = shared(handshake.time);
  if (request instanceof IncomingMessage) request.rawHeaders = [];
}

/** V8 keeps one copy of each property name, for as long as anything refers to it. */
function shared(text: string): string {
  return Object.keys({ __proto__: null, [text]: true })[0]!;
}

/**
 * A client that began by polling leaves its first request behind, with a response and a TCP socket. Socket.IO's guide to
 * memory usage sets `request` to null, which would empty the handshake of a namespace that is joined later.
 */
function replaceFirstRequest(connection: Connection): void {
  const tcp = tcpSocketOf(connection);
  const { request } = connection;
  if (!tcp || !(request instanceof IncomingMessage)) return;
  const { method, url, headers } = request;
  const added = Object.entries(request).filter(([name]) => !HTTP_FIELDS.has(name));
  const kept = { method, url, headers, socket: tcp, connection: tcp, ...Object.fromEntries(added) };
  Object.assign(connection, { request: kept });
}
