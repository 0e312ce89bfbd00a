import { getHeapStatistics } from "node:v8";

const MIB = 1024 * 1024;
/** V8's limit includes its young generation, which can be this large and keeps nothing for long. */
const YOUNG_BYTES = 192 * MIB;
const SMALLEST_HEAP_BYTES = 128 * MIB;

/** What each kind of load that clients can cause may take: a quarter of the heap, so that it grows with the worker. */
export const HEAP_SHARE_BYTES = Math.max(getHeapStatistics().heap_size_limit - YOUNG_BYTES, SMALLEST_HEAP_BYTES) / 4;
