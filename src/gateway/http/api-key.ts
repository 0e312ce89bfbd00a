import type { MiddlewareHandler } from "hono";
import { createHash, timingSafeEqual } from "node:crypto";
import { ApiError } from "../api-error";

/** Digests have one length, so the comparison takes the same time whatever was sent. */
const digest = (key: string) => createHash("sha256").update(key).digest();

export function requireApiKey(keys: string[]): MiddlewareHandler {
  const digests = keys.map(digest);
  return (context, next) => {
    const [, key] = /^bearer\s+(\S+)$/i.exec(context.req.header("authorization") ?? "") ?? [];
    if (!key) throw new ApiError("UNAUTHORIZED", 'Send the header "Authorization: Bearer <API_KEY>"');
    const given = digest(key);
    const matches = digests.filter((known) => timingSafeEqual(known, given));
    if (matches.length === 0) throw new ApiError("UNAUTHORIZED", "The API key is wrong");
    return next();
  };
}
