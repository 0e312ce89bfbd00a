import type { Server, Socket } from "socket.io";
import { ownOptions } from "../base/own-options";
import type { RedisOptions } from "../redis/connection";
import { REDIS_OPTIONS } from "../redis/option-names";
import { PresenceRecorder, userNamedBy } from "./recorder";
import type { Presence } from "./store";

export interface PresenceOptions extends RedisOptions {
  /** Whose socket this is, asked once when it connects. Default `socket.data.user`. With none, only the socket counts. */
  userOf?: (socket: Socket) => string | number | null | undefined;
  /** How long the entries of a killed worker stay. Default 15,000. */
  leaseMs?: number;
}

/**
 * Records this server's sockets and their rooms in Redis, in every namespace, and reads the whole cluster's. Reads see
 * this server's own earlier joins and leaves. Sockets never wait for Redis. Call `close()` after `io.close()`.
 */
export function attachPresence(io: Server, given: PresenceOptions): Presence {
  const options = ownOptions(given, { ...REDIS_OPTIONS, leaseMs: true, userOf: true });
  return new PresenceRecorder(io, { ...options, userOf: userNamedBy(options.userOf) });
}
