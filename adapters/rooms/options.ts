import type { Socket } from "socket.io";
import { amount, duration, invalid } from "../base/option-checks";
import { ownOptions, type OptionNames } from "../base/own-options";
import { userNamedBy } from "../presence/recorder";

/** What a client may do in a room besides hearing its events. */
export type Right = "presence" | "publish" | "history";

export interface RoomsOptions {
  /**
   * Whether the socket has this right in the room that it calls `name`. Only `true` allows, and the socket must also be
   * in the room. It is asked at every request, so it must answer at once.
   */
  allows(socket: Socket, right: Right, name: string): boolean;
  /** The room that a client means by a name, such as the one under its tenant. Default: the name itself. */
  roomOf?(socket: Socket, name: string): string;
  /** Whose socket this is. Default `socket.data.user`. A socket with no user is no member of any list. */
  userOf?(socket: Socket): string | number | null | undefined;
  /** Up to 1 KB of JSON about the user, which other members see. */
  infoOf?(socket: Socket): unknown;
  /** `false` records no presence. Default `true`, if the adapter has `redisUrl`. */
  presence?: boolean;
  /** How long the users of a killed worker stay. Default 15,000. */
  leaseMs?: number;
  /** How long a user may be away before the others are told of a leave. Default 5,000. */
  graceMs?: number;
  /** The same, if longer, when the worker itself has closed the connection, as in a deploy. Default 30,000. */
  reconnectGraceMs?: number;
  /** A room with more users cannot be watched. Default 1,000. */
  maxWatchedUsers?: number;
  /** The most bytes of an event that a client publishes. Default 64 KiB. */
  maxPublishBytes?: number;
  /** Presence, publish and history requests of one connection. Default 200. */
  maxRequestsPerSecond?: number;
}

const ROOMS_OPTIONS: OptionNames<RoomsOptions> = {
  allows: true,
  roomOf: true,
  userOf: true,
  infoOf: true,
  presence: true,
  leaseMs: true,
  graceMs: true,
  reconnectGraceMs: true,
  maxWatchedUsers: true,
  maxPublishBytes: true,
  maxRequestsPerSecond: true,
};

/** A list is read in one step, during which Redis does nothing else. */
export const LARGEST_WATCHED_ROOM = 10_000;

export type RoomsSettings = ReturnType<typeof resolveRoomsOptions>;

export function resolveRoomsOptions(given: RoomsOptions | undefined) {
  if (typeof given !== "object" || given === null) throw invalid("options", "an object with the function allows");
  const options = ownOptions(given, ROOMS_OPTIONS);
  // eslint-disable-next-line @typescript-eslint/unbound-method -- `ownOptions` binds them
  const { allows, roomOf = (_socket, name) => name, userOf, infoOf = () => undefined, presence = true } = options;
  for (const [name, value] of Object.entries({ allows, roomOf, userOf: userOf ?? roomOf, infoOf })) {
    if (typeof value !== "function") throw invalid(name, "a function", value);
  }
  if (typeof presence !== "boolean") throw invalid("presence", "true or false", presence);
  return {
    allows,
    roomOf,
    userOf: userNamedBy(userOf),
    infoOf,
    presence,
    leaseMs: options.leaseMs,
    reconnectGraceMs: options.reconnectGraceMs,
    graceMs: duration("graceMs", options.graceMs, 5000),
    maxUsers: amount("maxWatchedUsers", options.maxWatchedUsers, 1000, 1, LARGEST_WATCHED_ROOM),
    maxPublishBytes: amount("maxPublishBytes", options.maxPublishBytes, 64 * 1024),
    maxRequestsPerSecond: amount("maxRequestsPerSecond", options.maxRequestsPerSecond, 200),
  };
}
