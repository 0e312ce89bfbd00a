import type { Namespace, Socket } from "socket.io";
import type { Adapter } from "socket.io-adapter";
import type { Target } from "../wire/record";

const NOBODY: readonly Socket[] = [];

/** Finds the sockets of a namespace that a target means, each once. */
export class Audience {
  /** A burst goes to one room again and again, and looking up its sockets would cost more than writing to them. */
  #lastRoom: string | undefined;
  #lastSockets = NOBODY;

  constructor(
    private readonly namespace: Namespace,
    private readonly adapter: Adapter,
  ) {}

  /** To be called whenever a socket connects, joins or leaves. */
  changed(): void {
    this.#lastRoom = undefined;
    this.#lastSockets = NOBODY;
  }

  of({ rooms, except }: Target): readonly Socket[] {
    if (rooms.length === 1 && except.length === 0) return this.#inRoom(rooms[0]!);
    const ids = rooms.length === 0 ? this.adapter.sids.keys() : this.#idsIn(rooms);
    return this.#connected(ids, except.length > 0 ? this.#idsIn(except) : undefined);
  }

  #inRoom(room: string): readonly Socket[] {
    if (room === this.#lastRoom) return this.#lastSockets;
    const ids = this.adapter.rooms.get(room);
    if (!ids) return NOBODY;
    const sockets = this.#connected(ids);
    if (sockets.length > 1) {
      this.#lastRoom = room;
      this.#lastSockets = sockets;
    }
    return sockets;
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
