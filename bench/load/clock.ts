/**
 * Microseconds on the machine's monotonic clock, which every process of a benchmark shares. It is read each time: an
 * offset to `performance.now()` would be wrong by however long the process was held up between the two readings.
 */
export function nowUs(): number {
  const [seconds, nanoseconds] = process.hrtime();
  return seconds * 1e6 + Math.floor(nanoseconds / 1000);
}
