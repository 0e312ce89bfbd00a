import { WarrenError } from "./errors";

/** Beyond this a timer fires at once. */
export const LONGEST_TIMER_MS = 2 ** 31 - 1;

/** The value is never repeated in the error, since a URL may hold a password. */
export function checkUrl(name: string, url: unknown, scheme: string): string {
  if (typeof url === "string" && isServiceUrl(url, [scheme, `${scheme}s`])) return url;
  throw invalid(name, `a URL that starts with ${scheme}:// or ${scheme}s://, with special characters percent-encoded`);
}

export function isServiceUrl(url: string, schemes: string[]): boolean {
  // An @ after the host is the end of a password with a bare / ? or #, whose start would be logged as the port.
  const shape = new RegExp(`^(?:${schemes.join("|")})://[^/?#]*(?:[/?#][^@]*)?$`, "i");
  return shape.test(url) && URL.canParse(url);
}

export function amount(
  name: string,
  value: unknown,
  fallback: number,
  least = 1,
  most = Number.MAX_SAFE_INTEGER,
): number {
  if (value === undefined) return fallback;
  if (typeof value === "number" && Number.isInteger(value) && value >= least && value <= most) return value;
  const range = most === Number.MAX_SAFE_INTEGER ? `of at least ${least}` : `from ${least} to ${most}`;
  throw invalid(name, `an integer ${range}`, value);
}

export function duration(name: string, value: unknown, fallbackMs: number, leastMs = 0): number {
  return amount(name, value, fallbackMs, leastMs, LONGEST_TIMER_MS);
}

/** The first choice is the default. */
export function oneOf<T extends string>(name: string, value: T | undefined, choices: readonly [T, ...T[]]): T {
  if (value === undefined) return choices[0];
  if (choices.includes(value)) return value;
  throw invalid(name, choices.map((choice) => `"${choice}"`).join(" or "), value);
}

export function invalid(name: string, expected: string, value?: unknown): WarrenError {
  const got = value === undefined ? "" : `, got ${typeof value === "number" ? value : JSON.stringify(value)}`;
  return new WarrenError("INVALID_OPTION", `The option ${name} must be ${expected}${got}`);
}
