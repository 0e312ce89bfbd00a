import { KEY_COUNT, type Key } from "./keys";

/*
 * Where a record lies in the replay log. Each key has a log. So do the socket ids that carry a key: events for them
 * travel on the empty key, but have logs of their own, so that one socket's flood pushes out few others' events.
 * A single Redis holds all logs in one partition. Redis Cluster spreads them over a fixed number.
 */

/** It divides evenly among 2, 3, 4, 6 and 12 shards. More would make each append more calls, with less in each. */
export const CLUSTER_PARTITIONS = 12;

/** A key's own number, or {@link idLogOf} one. */
export type SharedLog = number;
export const SHARED_LOGS = 2 * KEY_COUNT - 1;

/** The log of events for a socket id, or for a room that looks like one. */
export const idLogOf = (socketId: string): SharedLog => KEY_COUNT + keyInSocketId(socketId);

/** The partition that holds a log. The empty key has a log in every partition, and this gives just one of them. */
export const partitionOf = (log: SharedLog, partitions: number): number => (log % KEY_COUNT) % partitions;

export function idLogsIn(partition: number, partitions: number): SharedLog[] {
  const all = Array.from({ length: SHARED_LOGS - KEY_COUNT }, (_, key) => KEY_COUNT + key);
  return all.filter((log) => partitionOf(log, partitions) === partition);
}

/** The four characters before the worker's tag are three bytes, and the last of those is the key. */
const [FROM, TO] = [-8, -4];

/** Every id yields a key: the one that {@link withKey} put there, or else a random one. */
export function keyInSocketId(socketId: string): Key {
  return Buffer.from(socketId.slice(FROM, TO), "base64url")[2] ?? 0;
}

export function withKey(socketId: string, key: Key): string {
  const bytes = Buffer.from(socketId.slice(FROM, TO), "base64url");
  bytes[2] = key;
  return socketId.slice(0, FROM) + bytes.toString("base64url") + socketId.slice(TO);
}
