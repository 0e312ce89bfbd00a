/** What every benchmark event says about itself, so that the receiving socket can check and time it. */
export interface Stamp {
  /** The group of sockets that should receive it. */
  audience: number;
  /** The publisher that sent it. */
  source: number;
  /** Counts from 0 for each audience and source. */
  sequence: number;
  /** When the schedule wanted it sent, so a late publisher adds to the latency instead of hiding it. */
  dueUs: number;
}

export const STAMP_LENGTH = 36;

const MARK = "@".charCodeAt(0);
const ZERO = "0".charCodeAt(0);
/** Every payload starts with its stamp, so the search for one never reads a whole packet. */
const SEARCH_BYTES = 32;

export function writeStamp(audience: number, source: number, sequence: number, dueUs: number): string {
  return `@${audience}.${source}.${sequence}.${dueUs}.`.padEnd(STAMP_LENGTH, ".");
}

/** Reads the stamp of the packet at `bytes[start..end)` without parsing its JSON. */
export function readStamp(bytes: Buffer, start: number, end: number): Stamp | undefined {
  const searchEnd = Math.min(end, start + SEARCH_BYTES);
  let at = start;
  while (at < searchEnd && bytes[at] !== MARK) at++;
  if (at === searchEnd) return undefined;

  const field = (): number => {
    let value = 0;
    for (at++; at < end; at++) {
      const digit = bytes[at]! - ZERO;
      if (digit < 0 || digit > 9) break;
      value = value * 10 + digit;
    }
    return value;
  };
  return { audience: field(), source: field(), sequence: field(), dueUs: field() };
}
