import type { Namespace, Socket } from "socket.io";
import { Adapter, type BroadcastOptions, type Session } from "socket.io-adapter";
import type { Packet } from "socket.io-parser";
import { EVERYONE, type Key } from "../routing/keys";
import { looksLikeSocketId } from "../routing/router";
import type { Command } from "../wire/command";
import { WarrenError } from "../base/errors";
import { MAX_ARGUMENTS } from "../wire/json-event-schema";
import { checkRooms, NO_PAYLOAD_LIMITS } from "../wire/limits";
import { encodePayload, type Payload } from "../wire/payload";
import { Flag, NO_ROOMS, type Target } from "../wire/record";
import { Audience } from "./audience";
import type { ClusterNode } from "./cluster-node";
import { Dialect, Parcel } from "./delivery/parcel";
import { askForAcks, askForSockets, askServers } from "./inquiries";
import type { Recovery } from "./recovery/recovery";

const JOINED = Promise.resolve();

/** Socket.IO's in-memory adapter for one namespace, with each room binding its key and each call reaching the cluster. */
export class NamespaceAdapter extends Adapter {
  declare readonly nsp: Namespace;
  readonly audience: Audience;
  readonly dialect: Dialect;
  /** The key that each room holds. A socket's own room, and a room without a tenant, hold none. */
  readonly #keys = new Map<string, Key>();

  constructor(
    nsp: Namespace,
    private readonly node: ClusterNode,
    private readonly recovery: Recovery | undefined,
    private readonly closed: () => Promise<void>,
  ) {
    super(nsp);
    this.audience = new Audience(nsp, this);
    this.dialect = new Dialect(nsp.name, nsp.server._opts.parser as Dialect["parser"]);
    this.on("create-room", (room: string) => this.#retain(room));
    this.on("delete-room", (room: string) => this.#release(room));
    this.on("join-room", (room: string, id: string) => {
      this.audience.changed(room);
      recovery?.joined(this, id, room);
    });
    this.on("leave-room", (room: string, id: string) => {
      this.audience.changed(room);
      recovery?.left(this, id, room);
    });
    nsp.prependListener("connect", (socket: Socket) => {
      if (nsp.adapter !== this) return;
      node.writer.outletOf(socket);
      recovery?.connected(this, socket);
    });
  }

  /** Resolves once events for these rooms reach this worker, or after a timeout. Never rejects. */
  override addAll(id: string, rooms: Set<string>): Promise<void> {
    void super.addAll(id, rooms);
    const keys = Array.from(rooms, (room) => this.keyOf(room));
    const receiving = this.node.downlink.whenReceiving(keys);
    const { recovery } = this;
    recovery?.joining(this, id, rooms);
    if (!receiving) return recovery?.saved(this, id) ?? JOINED;
    return receiving.then(() => recovery?.saved(this, id));
  }

  override del(id: string, room: string): Promise<void> | undefined {
    void super.del(id, room);
    return this.recovery?.saved(this, id);
  }

  override delAll(id: string): void {
    this.recovery?.ended(this, id);
    super.delAll(id);
  }

  keyOf(room: string): Key {
    return this.#keys.get(room) ?? EVERYONE;
  }

  override broadcast(packet: Packet, options: BroadcastOptions): void {
    // With recovery on, `socket.emit` with a callback comes this way. It is neither shared nor replayed.
    if (packet.id !== undefined) return super.broadcast(packet, options);
    const target = this.#targetOf(options);
    const data = packet.data as unknown[];
    const { volatile, compress, local } = options.flags ?? {};
    const flags =
      (volatile ? Flag.Volatile : 0) |
      (volatile || local ? Flag.Transient : 0) |
      (compress === false ? Flag.Uncompressed : 0);
    const staysHere = local || this.#meansOwnSockets(target);
    const payload = this.#encode(data, target, staysHere);
    if (!payload) return;
    if (!staysHere) this.node.uplink.send(target, payload, flags);
    else if (!(flags & Flag.Transient)) this.recovery?.logPrivately(this, target, payload, flags);
    this.deliver(target, payload, flags, 0, data);
  }

  /** Hands an event to this worker's sockets, and returns how many it was for. */
  deliver(target: Target, payload: Payload, flags: number, stamp: number, emitted?: unknown[]): number {
    const audience = this.audience.of(target);
    if (audience.length === 0) return 0;
    const sockets = this.recovery?.withhold(audience, target, payload, flags, stamp) ?? audience;
    this.node.writer.send(sockets, new Parcel(this.dialect, payload, flags, this.recovery?.cursor(), emitted));
    return audience.length;
  }

  override broadcastWithAck(
    packet: Packet,
    options: BroadcastOptions,
    counted: (clients: number) => void,
    acked: (value: unknown) => void,
  ): void {
    const target = this.#targetOf(options);
    const staysHere = this.#staysHere(target, options);
    const payload = staysHere ? undefined : this.#encode(packet.data as unknown[], target, false);
    if (payload) askForAcks(this.node, target, payload, options.flags?.timeout ?? 0, counted, acked);
    // Socket.IO waits for a count from each server, also from those that were not asked.
    else if (staysHere) this.node.pulse.peers.forEach(() => counted(0));
    else return;
    this.broadcastWithAckHere(packet, options, counted, acked);
  }

  broadcastWithAckHere(...call: Parameters<Adapter["broadcastWithAck"]>): void {
    super.broadcastWithAck(...call);
  }

  override serverCount(): Promise<number> {
    return Promise.resolve(1 + this.node.pulse.peers.length);
  }

  override async fetchSockets(options: BroadcastOptions): Promise<unknown[]> {
    const target = this.#targetOf(options);
    const here: unknown[] = [...this.audience.of(target)];
    if (this.#staysHere(target, options)) return here;
    return here.concat(await askForSockets(this.node, target, options.flags?.timeout));
  }

  override addSockets(options: BroadcastOptions, rooms: string[]): void {
    if (this.#command(options, { type: "join", rooms })) this.node.settings.router.widen(rooms);
    super.addSockets(options, rooms);
  }

  override delSockets(options: BroadcastOptions, rooms: string[]): void {
    this.#command(options, { type: "leave", rooms });
    super.delSockets(options, rooms);
  }

  override disconnectSockets(options: BroadcastOptions, close: boolean): void {
    this.#command(options, { type: "disconnect", close });
    super.disconnectSockets(options, close);
  }

  override serverSideEmit(data: unknown[]): void {
    const target = { namespace: this.nsp.name, rooms: NO_ROOMS, except: NO_ROOMS };
    const callback = data.at(-1);
    if (typeof callback === "function") askServers(this.node, target, data.slice(0, -1), callback as () => void);
    else this.node.uplink.announce(target, { type: "serverEmit", data });
  }

  override persistSession({ sid }: { sid: string }): void {
    this.recovery?.suspended(this, sid);
  }

  override async restoreSession(pid: string, offset: string): Promise<Session> {
    // Socket.IO's type leaves out the null that it expects when there is no session.
    return ((await this.recovery?.restore(this, pid, offset)) ?? null) as Session;
  }

  override close(): Promise<void> {
    return this.closed();
  }

  #retain(room: string): void {
    if (this.sids.has(room) && looksLikeSocketId(room)) return;
    const key = this.node.settings.router.keyToBind(room);
    if (key === EVERYONE) return;
    this.#keys.set(room, key);
    this.node.downlink.bindings.retain(key);
  }

  #release(room: string): void {
    const key = this.#keys.get(room);
    if (key === undefined) return;
    this.#keys.delete(room);
    this.node.downlink.bindings.release(key);
  }

  #targetOf({ rooms, except }: BroadcastOptions): Target {
    return { namespace: this.nsp.name, rooms: [...rooms], except: except?.size ? [...except] : NO_ROOMS };
  }

  #meansOwnSockets({ rooms }: Target): boolean {
    for (const room of rooms) if (!looksLikeSocketId(room) || !this.nsp.sockets.has(room)) return false;
    return rooms.length > 0;
  }

  #staysHere(target: Target, { flags }: BroadcastOptions): boolean {
    return flags?.local === true || this.#meansOwnSockets(target);
  }

  /** Returns whether the command went to other workers. */
  #command(options: BroadcastOptions, command: Command): boolean {
    const target = this.#targetOf(options);
    if (this.#staysHere(target, options)) return false;
    this.node.uplink.command(target, command);
    return true;
  }

  #encode(data: unknown[], target: Target, staysHere: boolean): Payload | undefined {
    const { limits } = this.node.settings;
    try {
      if (!staysHere) {
        checkRooms(target.rooms, limits);
        checkRooms(target.except, limits);
      }
      if (this.recovery && data.length - 1 > MAX_ARGUMENTS) {
        throw new WarrenError("INVALID_EVENT", `With its offset, an event takes at most ${MAX_ARGUMENTS} arguments`);
      }
      // What never leaves this worker is held to no size, as with the in-memory adapter.
      return encodePayload(data, this.nsp.name, staysHere ? NO_PAYLOAD_LIMITS : limits, this.dialect.parser);
    } catch (error) {
      this.node.uplink.refuse(error);
      return undefined;
    }
  }
}
