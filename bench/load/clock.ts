const originUs = Number(process.hrtime.bigint() / 1000n) - performance.now() * 1000;

/** Microseconds on the machine's monotonic clock, which every process of a benchmark shares. */
export function nowUs(): number {
  return Math.round(originUs + performance.now() * 1000);
}
