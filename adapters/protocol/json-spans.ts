/**
 * Finds where values start and end in JSON text, so that they can be passed on as they were written. Parsing and
 * serialising again would cost time and round integers beyond 2^53.
 *
 * These functions allocate nothing for what is inside a value, so they can also measure text before it is parsed. On
 * text that is not JSON they still end, in time linear in its length, with spans that mean nothing.
 */

export interface Span {
  start: number;
  /** One past the last character. */
  end: number;
  /** Levels of arrays and objects: 0 for `1`, 2 for `[{}]`. */
  depth: number;
  /** Commas outside strings, at any level: about how many values it holds. */
  commas: number;
  /** Arrays and objects, at any level. */
  containers: number;
  /** Members of objects, at any level. */
  members: number;
}

const SPACE = 0x20;
const QUOTE = 0x22;
const COMMA = 0x2c;
const COLON = 0x3a;
const BACKSLASH = 0x5c;
const OPEN_BRACKET = 0x5b;
const CLOSE_BRACKET = 0x5d;
const OPEN_BRACE = 0x7b;
const CLOSE_BRACE = 0x7d;

/** The value that starts at `start`. */
export function spanAt(text: string, start: number): Span {
  const first = text.charCodeAt(start);
  if (first === QUOTE) return { start, end: stringEnd(text, start), depth: 0, commas: 0, containers: 0, members: 0 };
  if (first !== OPEN_BRACE && first !== OPEN_BRACKET)
    return { start, end: literalEnd(text, start), depth: 0, commas: 0, containers: 0, members: 0 };

  let at = start + 1;
  let depth = 1;
  let commas = 0;
  let containers = 1;
  let members = 0;
  for (let open = 1; open > 0 && at < text.length;) {
    const code = text.charCodeAt(at);
    if (code === QUOTE) {
      at = stringEnd(text, at);
      continue;
    }
    if (code === OPEN_BRACE || code === OPEN_BRACKET) {
      depth = Math.max(depth, ++open);
      containers++;
    } else if (code === CLOSE_BRACE || code === CLOSE_BRACKET) open--;
    else if (code === COMMA) commas++;
    else if (code === COLON) members++;
    at++;
  }
  return { start, end: at, depth, commas, containers, members };
}

/** The most heap that parsing it takes, apart from its strings' characters. An object whose key is a number is dearest. */
export function parsedBytesOf({ commas, containers, members }: Span): number {
  return 32 * commas + 64 * containers + 300 * members;
}

/** Walks the array at `start`. `visit` gets the start of each element and returns its end. */
export function eachElement(text: string, start: number, visit: (start: number) => number): void {
  let at = skipSpace(text, start + 1);
  while (at < text.length && text.charCodeAt(at) !== CLOSE_BRACKET) at = nextItem(text, visit(at));
}

/** Walks the object at `start`, and returns its end. */
export function eachMember(text: string, start: number, visit: (name: string, value: Span) => void): number {
  let at = skipSpace(text, start + 1);
  while (text.charCodeAt(at) === QUOTE) {
    const nameEnd = stringEnd(text, at);
    const name = text.slice(at + 1, nameEnd - 1);
    const colon = skipSpace(text, nameEnd);
    const value = spanAt(text, skipSpace(text, colon + 1));
    visit(name.includes("\\") ? unescaped(name) : name, value);
    at = nextItem(text, value.end);
  }
  return at + 1;
}

function unescaped(name: string): string {
  try {
    return JSON.parse(`"${name}"`) as string;
  } catch {
    return name;
  }
}

function nextItem(text: string, previousEnd: number): number {
  const at = skipSpace(text, previousEnd);
  return text.charCodeAt(at) === COMMA ? skipSpace(text, at + 1) : at;
}

function skipSpace(text: string, from: number): number {
  let at = from;
  while (text.charCodeAt(at) <= SPACE) at++;
  return at;
}

function stringEnd(text: string, start: number): number {
  for (let quote = text.indexOf('"', start + 1); ; quote = text.indexOf('"', quote + 1)) {
    if (quote === -1) return text.length;
    let backslashes = 0;
    while (text.charCodeAt(quote - backslashes - 1) === BACKSLASH) backslashes++;
    if (backslashes % 2 === 0) return quote + 1;
  }
}

function literalEnd(text: string, start: number): number {
  let at = start + 1;
  for (; at < text.length; at++) {
    const code = text.charCodeAt(at);
    if (code <= SPACE || code === COMMA || code === CLOSE_BRACE || code === CLOSE_BRACKET) break;
  }
  return at;
}
