import type { Namespace, Socket } from "socket.io";
import type { Adapter } from "socket.io-adapter";
import type { Target } from "../wire/record";

const NOBODY: readonly Socket[] = [];

/** Finds the sockets of a namespace that a target means, each once. */
export class Audience {
  /** The sockets of each room that has had an event since its members last changed. */
  readonly #members = new Map<string, readonly Socket[]>();

  constructor(
    private readonly namespace: Namespace,
    private readonly adapter: Adapter,
  ) {}

  /** To be called whenever a socket joins or leaves the room. */
  changed(room: string): void {
    this.#members.delete(room);
  }

  of({ rooms, except }: Target): readonly Socket[] {
    if (rooms.length === 1 && except.length === 0) return this.#inRoom(rooms[0]!);
    const ids = rooms.length === 0 ? this.adapter.sids.keys() : this.#idsIn(rooms);
    return this.#connected(ids, except.length > 0 ? this.#idsIn(except) : undefined);
  }

  #inRoom(room: string): readonly Socket[] {
    const known = this.#members.get(room);
    if (known) return known;
    const ids = this.adapter.rooms.get(room);
    if (!ids?.size) return NOBODY;
    const sockets = this.#connected(ids);
    // Nothing tells when a member that is still in middleware connects.
    if (sockets.length < ids.size) return sockets;
    const withoutSpareCapacity = sockets.slice();
    this.#members.set(room, withoutSpareCapacity);
    return withoutSpareCapacity;
  }

  #idsIn(rooms: readonly string[]): ReadonlySet<string> {
    const only = rooms.length === 1 && this.adapter.rooms.get(rooms[0]!);
    if (only) return only;
    const ids = new Set<string>();
    for (const room of rooms) this.adapter.rooms.get(room)?.forEach((id) => ids.add(id));
    return ids;
  }

  /** A socket that is still in middleware has rooms, but receives nothing yet. */
  #connected(ids: Iterable<string>, excluded?: ReadonlySet<string>): Socket[] {
    const sockets: Socket[] = [];
    for (const id of ids) {
      const socket = excluded?.has(id) ? undefined : this.namespace.sockets.get(id);
      if (socket) sockets.push(socket);
    }
    return sockets;
  }
}
