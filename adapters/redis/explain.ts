import { messageOf } from "../base/errors";

/** What a node of Redis Cluster says to a client that takes it for a single server. */
const IS_CLUSTER_NODE = /^(?:MOVED|CROSSSLOT) |access a non local key/;
const IS_NO_CLUSTER_NODE = /cluster support disabled/;
const MAY_NOT_LIST_SLOTS = /^NOPERM .*'cluster/;

/** Says why Redis failed, and what to change where Redis's own words do not. */
export function explain(error: unknown): string {
  const message = messageOf(error);
  if (IS_CLUSTER_NODE.test(message))
    return "it is a node of Redis Cluster, so its URL must start with redis+cluster://";
  if (IS_NO_CLUSTER_NODE.test(message)) return "it is no cluster, so its URL must start with redis://";
  return MAY_NOT_LIST_SLOTS.test(message) ? `its user needs the right +cluster|slots (${message})` : message;
}

/** All that ioredis tells a command whose connection failed. The cause goes to a listener. */
export const isBareClose = (error: unknown): boolean => messageOf(error) === "Connection is closed.";
