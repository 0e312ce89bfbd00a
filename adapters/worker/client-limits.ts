import type { Event, Namespace, Server, Socket } from "socket.io";
import { RateCounter } from "../base/rate-counter";
import { abandon, eachNamespace, optionsOf, type Connection } from "../delivery/internals";
import { excessOfEvent, type Excess } from "./excess";
import type { ResolvedWorkerOptions } from "./options";
import { PacketScreens } from "./packet-screen";
import { UnfinishedInput } from "./unfinished-input";

/** A client that sends this many times its limit is not heeding refusals, and each still costs a parse. */
const FLOOD_FACTOR = 10;
/** Pings and upgrade probes are each answered, and the answers wait for a client that does not read. */
const MAX_CONTROL_PACKETS_PER_SECOND = 100;
/** A connection is closed at this many events that were too large or too deep. */
const MAX_OVERSIZE_EVENTS = 10;

/**
 * Holds clients to their limits. An event that is over one is kept from the application's listeners, and the client is
 * told in its ack. Anything else has no ack, so it ends the connection.
 */
export function limitClients(
  io: Server,
  options: ResolvedWorkerOptions,
  onRefused: (code: string) => void,
): Pick<UnfinishedInput, "followBody"> {
  const { maxClientEventsPerSecond: maxEvents } = options;
  const limits = { maxBytes: options.maxClientPayloadBytes, maxDepth: options.maxClientPayloadDepth };
  const events = new RateCounter<Connection>();
  const packets = new RateCounter<Connection>();
  const controlPackets = new RateCounter<Connection>();
  const oversize = new WeakMap<Connection, number>();
  const unfinished = new UnfinishedInput(io, () => onRefused("UNFINISHED"));
  const tooFast: Excess = { code: "RATE_LIMITED", message: `Over the limit of ${maxEvents} events a second` };

  function screenEvent(this: Socket, event: Event, next: () => void): void {
    const excess = events.add(this.conn) > maxEvents ? tooFast : excessOfEvent(event, limits);
    if (!excess) return next();
    const ack: unknown = event.at(-1);
    if (typeof ack === "function") Reflect.apply(ack, undefined, [{ ok: false, ...excess }]);
    refusedEvent(this.conn, excess);
  }

  function refusedEvent(connection: Connection, { code }: Excess): void {
    onRefused(code);
    if (code === "RATE_LIMITED") return;
    oversize.set(connection, (oversize.get(connection) ?? 0) + 1);
    if (oversize.get(connection) === MAX_OVERSIZE_EVENTS) connection.close();
  }

  /** Without waiting for the client to fetch what it has been sent, which it may never do. */
  function end(connection: Connection, code: string): void {
    onRefused(code);
    abandon(connection);
  }

  const isControlFlood = (sender: Connection): boolean => controlPackets.add(sender) > MAX_CONTROL_PACKETS_PER_SECOND;

  function countPacket(this: Connection, { type }: { type: string }): void {
    unfinished.finished(this);
    const isFlood = type === "message" ? packets.add(this) > maxEvents * FLOOD_FACTOR : isControlFlood(this);
    if (isFlood) end(this, "FLOOD");
  }

  function countProbe(this: Connection): void {
    if (isControlFlood(this)) end(this, "FLOOD");
  }

  // What another parser is sent cannot be read here.
  const screens = optionsOf(io).parser ? undefined : new PacketScreens(limits, { unfinished, refusedEvent, end });

  function watch(namespace: Namespace): void {
    const latest = new WeakMap<Connection, Socket>();
    namespace.prependListener("connection", (socket: Socket) => {
      socket.use(screenEvent.bind(socket));
      // Socket.IO only refuses a second CONNECT packet once the first has passed the middleware. A burst of them
      // would put any number of sockets on one admitted connection.
      if (latest.get(socket.conn)?.connected) socket.conn.close();
      latest.set(socket.conn, socket);
      screens?.admit(socket.conn);
    });
  }

  eachNamespace(io, watch);
  io.engine.on("connection", (connection: Connection) => {
    screens?.install(connection);
    connection.on("packet", countPacket);
    if (connection.transport.name === "polling") connection.on("upgrading", countProbe);
  });
  return unfinished;
}
