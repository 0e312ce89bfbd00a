import type { Namespace } from "socket.io";
import type { Adapter, BroadcastOptions } from "socket.io-adapter";

/*
 * Socket.IO's Adapter interface has no event for "this came from another server", so counting that takes private
 * methods. They are only observed, and deliver as they did.
 */

interface PrivateAdapter {
  /** Picks the local sockets for an event, a request or a command, whichever adapter carried it. */
  apply?: (options: BroadcastOptions, ...rest: unknown[]) => unknown;
  /** The other servers, in an adapter that knows them by their heartbeats. */
  nodesMap?: unknown;
  /** In another release of Warren, in place of `apply`. Only a target that came from the broker has a `sequence`. */
  local?: { recipients?: (target: { sequence?: number }) => unknown };
}

interface PrivateNamespace {
  /** Every adapter but Warren's hands another server's `serverSideEmit` to this. */
  _onServerSideEmit?: (args: unknown[]) => unknown;
}

/**
 * Calls `arrived` whenever the adapter acts on this worker: with the rooms that it looks up, or with nothing for a
 * `serverSideEmit` and for what comes through Warren. Returns false if it is not built in a way that shows this.
 */
export function observeAdapter(
  adapter: Adapter,
  namespace: Namespace,
  arrived: (rooms?: ReadonlySet<string>) => void,
): boolean {
  const ofAdapter = adapter as unknown as PrivateAdapter;
  const ofNamespace = namespace as unknown as PrivateNamespace;
  const { apply, local } = ofAdapter;
  if (local?.recipients) {
    const { recipients } = local;
    local.recipients = (target) => {
      if (target.sequence !== undefined) arrived();
      return recipients.call(local, target);
    };
    return true;
  }
  const { _onServerSideEmit: onServerSideEmit } = ofNamespace;
  if (typeof apply !== "function" || typeof onServerSideEmit !== "function") return false;
  ofAdapter.apply = (options, ...rest) => {
    arrived(options.rooms);
    return apply.call(adapter, options, ...rest);
  };
  ofNamespace._onServerSideEmit = (args) => {
    arrived();
    return onServerSideEmit.call(namespace, args);
  };
  return true;
}

/**
 * Whether `serverCount()` tells apart two servers that were given the same adapter. The Redis adapters count
 * connections, which such servers share. That is assumed of an unknown adapter too: if wrong, it holds a move up, where
 * the opposite mistake would call the next stage safe too soon.
 */
export function countsEachServer(adapter: Adapter): boolean {
  return isWarren(adapter) || (adapter as unknown as PrivateAdapter).nodesMap instanceof Map;
}

/** Whether it is another release of Warren, whose classes `instanceof` does not know. */
export function isWarren(adapter: Adapter): boolean {
  return typeof (adapter as unknown as PrivateAdapter).local?.recipients === "function";
}
