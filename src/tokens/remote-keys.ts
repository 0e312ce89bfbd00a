import { Readable } from "node:stream";
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { urlToHttpOptions } from "node:url";
import { createLocalJWKSet, errors, type JSONWebKeySet, type JWTVerifyGetKey } from "jose";
import { messageOf, Warnings, within, type Logger } from "../../adapters/internal/pure";

/** For the whole request. jose's own client limits only the wait for the headers. */
const FETCH_TIMEOUT_MS = 5000;
/** However many tokens name an unknown key, the provider is asked no more often than this. */
const FETCH_INTERVAL_MS = 2000;
/** Keys are fetched again after this long, so that one which was withdrawn stops working. */
const FRESH_MS = 10 * 60_000;
/** While the provider is down, keys serve until they are this old. Whoever can block it keeps a withdrawn key no longer. */
const USABLE_MS = 24 * 60 * 60_000;
/** How long tokens wait for fresh keys, all of them together, when there are old ones to fall back on. */
const PATIENCE_MS = 1000;

/** The provider's keys could not be had, which may well pass. */
export class KeysUnavailable extends Error {}

/** Finds a token's key at a JWKS URL. A key that is not known is looked for in a fetch that starts after the question. */
export function remoteKeys(jwksUrl: string, logger?: Logger): JWTVerifyGetKey {
  const { url, headers } = withBasicAuth(new URL(jwksUrl));
  const warnings = logger && new Warnings(logger);
  let keys: JWTVerifyGetKey | undefined;
  let [fetchedAt, askedAt, failedAt] = [-Infinity, -Infinity, -Infinity];
  let patience: Promise<unknown> | undefined;
  let underWay: Promise<JWTVerifyGetKey> | undefined;
  let next: Promise<JWTVerifyGetKey> | undefined;

  async function fetchKeys(): Promise<JWTVerifyGetKey> {
    try {
      const signal = AbortSignal.timeout(FETCH_TIMEOUT_MS);
      const response = await fetch(url, { headers, redirect: "error", signal });
      if (!response.ok) throw new Error(`It answered ${response.status}`);
      // With redirects refused, a garbage collection can cut the body off from the signal of `fetch`, so it gets it again.
      keys = createLocalJWKSet((await json(Readable.fromWeb(response.body!, { signal }))) as JSONWebKeySet);
      fetchedAt = performance.now();
      return keys;
    } catch (cause) {
      failedAt = performance.now();
      warnings?.log("AUTH_UNAVAILABLE", `The keys at JWKS_URL could not be fetched: ${messageOf(cause)}`);
      throw new KeysUnavailable("The keys at JWKS_URL could not be fetched", { cause });
    } finally {
      [underWay, patience] = [undefined, undefined];
    }
  }

  function fetchSoon(): Promise<JWTVerifyGetKey> {
    return (next ??= sleep(Math.max(askedAt + FETCH_INTERVAL_MS - performance.now(), 0)).then(() => {
      [next, askedAt] = [undefined, performance.now()];
      return (underWay = fetchKeys());
    }));
  }

  /** Never rejects. Nobody waits for a provider that has lately failed. */
  async function refresh(): Promise<void> {
    patience ??= within(PATIENCE_MS, underWay ?? fetchSoon());
    if (performance.now() - failedAt >= FRESH_MS) await patience;
  }

  return async (...request) => {
    const ageMs = performance.now() - fetchedAt;
    if (ageMs >= USABLE_MS) return (await (underWay ?? fetchSoon()))(...request);
    if (ageMs >= FRESH_MS) await refresh();
    try {
      return await keys!(...request);
    } catch (error) {
      if (!(error instanceof errors.JWKSNoMatchingKey)) throw error;
      return (await fetchSoon())(...request);
    }
  };
}

/** `fetch` refuses a URL with credentials. */
function withBasicAuth(url: URL): { url: URL; headers: Record<string, string> } {
  const { auth } = urlToHttpOptions(url);
  [url.username, url.password] = ["", ""];
  return { url, headers: auth ? { authorization: `Basic ${Buffer.from(auth).toString("base64")}` } : {} };
}
