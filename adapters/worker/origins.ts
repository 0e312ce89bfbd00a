import { invalid } from "../base/option-checks";

/** `scheme://host[:port]`, where the host may start with `*.`; or `*` alone. */
export const ORIGIN_PATTERN = /^(?:\*|[a-z][a-z\d+.-]*:\/\/(?:\*\.)?[^\s/*?#@]+\/?)$/i;

/** A request with no `Origin` is allowed: it does not come from another site's page. */
export function originFilter(allowed: readonly string[] = ["*"]): (origin: string | undefined) => boolean {
  if (!Array.isArray(allowed) || !allowed.every((entry) => ORIGIN_PATTERN.test(String(entry)))) {
    throw invalid("allowedOrigins", 'a list of origins like "https://example.com"');
  }
  const patterns = allowed.map((entry: string) => asBrowsersSendIt(entry).split("*") as [string, string?]);
  return (origin) =>
    origin === undefined ||
    patterns.some(([start, end]) =>
      end === undefined ? origin === start : origin.startsWith(start) && origin.endsWith(end),
    );
}

/** Lower case, with no default port and no trailing slash. */
function asBrowsersSendIt(origin: string): string {
  const isWeb = /^https?:/i.test(origin) && URL.canParse(origin);
  return isWeb ? new URL(origin).origin : origin.toLowerCase().replace(/\/$/, "");
}
