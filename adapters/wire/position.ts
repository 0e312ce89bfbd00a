import type { LoggedRecord } from "./log-entry";

/**
 * A point in what one worker has delivered. It delivers others' records in the order of their stamps, and its own at
 * once, before they have a stamp. So a point is one stamp, and one count of the worker's own records.
 */
export interface Position {
  readonly stamp: number;
  readonly worker: string;
  readonly serial: number;
}

/** The offset that a client keeps: everything for it up to this position has been written to it. */
export interface Cursor extends Position {
  readonly epoch: number;
}

export function isAfter({ sender, serial, stamp }: LoggedRecord, position: Position): boolean {
  return sender === position.worker ? serial > position.serial : stamp > position.stamp;
}

/** An offset from which nothing can be recovered. */
export const NO_CURSOR = "-";

/** `1.<epoch>.<stamp − epoch>.<worker>.<serial>`, numbers in base 36. It needs no escaping in JSON. */
const CURSOR = /^1\.([0-9a-z]{1,11})\.([0-9a-z]{1,11})\.([0-9a-f]{12})\.([0-9a-z]{1,10})$/;

export function formatCursor({ epoch, stamp, worker, serial }: Cursor): string {
  return `1.${epoch.toString(36)}.${(stamp - epoch).toString(36)}.${worker}.${serial.toString(36)}`;
}

/** The text comes from a client, so it may be anything. */
export function parseCursor(text: string): Cursor | undefined {
  const match = CURSOR.exec(text);
  if (!match) return undefined;
  const epoch = parseInt(match[1]!, 36);
  return { epoch, stamp: epoch + parseInt(match[2]!, 36), worker: match[3]!, serial: parseInt(match[4]!, 36) };
}
