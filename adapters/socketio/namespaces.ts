import type { Namespace, Server } from "socket.io";
import { invalid } from "../base/option-checks";
import { Kind } from "../wire/payload";
import { Flag, NO_ROOMS, type WireRecord } from "../wire/record";
import { ClusterNode, type Local } from "./cluster-node";
import { obey } from "./commands";
import { gapEvent, type GapReason } from "./gap";
import { NamespaceAdapter } from "./namespace-adapter";
import type { AdapterSettings } from "./options";
import { Recovery } from "./recovery/recovery";

/** A server's namespaces on one cluster node: it gives each its adapter, and each record its namespace. */
export class Namespaces implements Local {
  readonly node: ClusterNode;
  readonly #adapters = new Map<string, NamespaceAdapter>();
  #server: Server | undefined;
  #recovery: Recovery | undefined;
  #closed: Promise<void> | undefined;

  constructor(settings: AdapterSettings) {
    this.node = new ClusterNode(settings, this);
  }

  get replays(): boolean {
    return this.#recovery !== undefined;
  }

  add(nsp: Namespace): NamespaceAdapter {
    this.#serve(nsp.server);
    const adapter: NamespaceAdapter = new NamespaceAdapter(nsp, this.node, this.#recovery, async () => {
      // `io.close()` closes every namespace in one go. The others' sockets may still emit as they leave.
      await Promise.resolve();
      if (nsp.name === "/") await this.close();
      else if (this.#adapters.get(nsp.name) === adapter) this.#adapters.delete(nsp.name);
    });
    this.#adapters.set(nsp.name, adapter);
    return adapter;
  }

  close(): Promise<void> {
    return (this.#closed ??= this.node.close(this.#recovery?.close()));
  }

  dispatch(record: WireRecord, sender: string, stamp: number): number {
    const adapter = this.#adapters.get(record.namespace);
    if (record.kind === Kind.Command) {
      obey(record, { node: this.node, adapter, recovery: this.#recovery, sender });
      return 0;
    }
    this.node.traffic.count(record);
    return adapter?.deliver(record, record, record.flags, stamp) ?? 0;
  }

  countSockets(): number {
    let count = 0;
    for (const { nsp } of this.#adapters.values()) count += nsp.sockets.size;
    return count;
  }

  tellGap(reason: GapReason): void {
    const payload = gapEvent(reason);
    for (const [namespace, adapter] of this.#adapters) {
      adapter.deliver({ namespace, rooms: NO_ROOMS, except: NO_ROOMS }, payload, Flag.Transient, 0);
    }
  }

  epochChanged(): void {
    this.#recovery?.epochChanged();
  }

  #serve(server: Server): void {
    if (this.#server === server) return;
    if (this.#server) throw invalid("adapter", "made for one server: call createAdapter() again for another");
    this.#server = server;
    const { connectionStateRecovery } = server._opts;
    const { log, downlink } = this.node;
    if (!connectionStateRecovery || !log || !downlink.sequencer) return;
    // Socket.IO's default lets whoever has a session's id resume it unchecked, even after its user was locked out.
    connectionStateRecovery.skipMiddlewares = false;
    this.#recovery = new Recovery(
      this.node,
      log,
      downlink.sequencer,
      connectionStateRecovery.maxDisconnectionDuration!,
    );
  }
}
