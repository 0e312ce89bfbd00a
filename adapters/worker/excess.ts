import type { Span } from "../protocol/json-spans";

/** Why something that a client sent is refused. It is what the client's ack gets. */
export interface Excess {
  code: "RATE_LIMITED" | "PAYLOAD_TOO_LARGE" | "PAYLOAD_TOO_DEEP";
  message: string;
}

export interface PayloadLimits {
  readonly maxBytes: number;
  /** Levels of arrays and objects below the outermost. */
  readonly maxDepth: number;
}

const tooDeep = (max: number): Excess => ({ code: "PAYLOAD_TOO_DEEP", message: `Over the limit of ${max} levels` });
export const tooLarge = (max: number): Excess => ({
  code: "PAYLOAD_TOO_LARGE",
  message: `Over the limit of ${max} bytes`,
});

/** What is sure of JSON without parsing it. */
export function excessOfText({ depth, commas, containers }: Span, limits: PayloadLimits): Excess | undefined {
  if (depth - 1 > limits.maxDepth) return tooDeep(limits.maxDepth);
  // Escapes and spaces do not count, so the text's length proves nothing. Its punctuation does.
  const leastBytes = Math.max(2 * commas, commas + 2 * containers);
  return leastBytes > limits.maxBytes ? tooLarge(limits.maxBytes) : undefined;
}

/** Walks the event level by level: recursion is what a deep payload would overflow. */
export function excessOfEvent(event: unknown[], { maxBytes, maxDepth }: PayloadLimits): Excess | undefined {
  let bytes = 0;
  for (let level = event, depth = 0; level.length > 0; depth++) {
    const below: unknown[] = [];
    for (const value of level) {
      bytes += ownBytes(value);
      if (typeof value !== "object" || value === null || ArrayBuffer.isView(value)) continue;
      if (depth >= maxDepth) return tooDeep(maxDepth);
      if (bytes > maxBytes) return tooLarge(maxBytes);
      for (const child of Object.values(value)) below.push(child);
    }
    if (bytes > maxBytes) return tooLarge(maxBytes);
    level = below;
  }
  return undefined;
}

/** What a value takes as JSON, apart from its children and from escapes. */
function ownBytes(value: unknown): number {
  if (typeof value === "string") return Buffer.byteLength(value) + '""'.length;
  if (typeof value === "function") return 0;
  if (ArrayBuffer.isView(value)) return value.byteLength;
  if (Array.isArray(value)) return value.length + 1;
  if (typeof value !== "object" || value === null) return String(value).length;
  return Object.keys(value).reduce((sum, key) => sum + Buffer.byteLength(key) + '"":,'.length, 1);
}
