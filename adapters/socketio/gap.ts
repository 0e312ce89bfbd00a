import { jsonPayload, type Payload } from "../wire/payload";

/** Why sockets may have missed events. */
export type GapReason = "broker-outage" | "queue-overflow" | "sender-overflow" | "log-incomplete";

/** The event that tells a client so. */
export function gapEvent(reason: GapReason): Payload {
  return jsonPayload("warren:gap", JSON.stringify({ reason }));
}
