import { createRemoteJWKSet, decodeProtectedHeader, errors, jwtVerify, SignJWT, type JWTPayload } from "jose";
import { createSecretKey } from "node:crypto";
import type { z } from "zod";
import { claimsSchema, grantSchema, type Claims } from "./claims";

export interface TokenSettings {
  secret?: string;
  /** Still accepted, so that the secret can be changed without refusing anyone. */
  previousSecret?: string;
  jwksUrl?: string;
  issuer?: string;
  audience?: string;
}

export const DEFAULT_TOKEN_TTL_SECONDS = 3600;
const HMAC_ALGORITHMS = ["HS256", "HS384", "HS512"];

/** Its message is fit for the client and for a log: it holds no part of the token. */
export class TokenError extends Error {
  override readonly name = "TokenError";

  constructor(
    readonly code: "TOKEN_MISSING" | "TOKEN_INVALID" | "TOKEN_EXPIRED" | "AUTH_UNAVAILABLE",
    message: string,
    options?: ErrorOptions,
  ) {
    super(message, options);
  }
}

export async function signToken(
  grant: z.input<typeof grantSchema>,
  { secret, issuer, audience }: TokenSettings & { secret: string },
  ttlSeconds = DEFAULT_TOKEN_TTL_SECONDS,
): Promise<string> {
  // `iat` keeps its milliseconds, so that a token made just after a revocation is not taken for an earlier one.
  const iat = Date.now() / 1000;
  const payload = { ...parse(grantSchema, grant), iss: issuer, aud: audience, iat, exp: Math.ceil(iat + ttlSeconds) };
  return new SignJWT(payload).setProtectedHeader({ alg: "HS256", typ: "JWT" }).sign(Buffer.from(secret));
}

/** Resolves to the token's claims, or rejects with a `TokenError`. */
export type VerifyToken = (token: unknown) => Promise<Claims>;

export function createTokenVerifier({ secret, previousSecret, jwksUrl, issuer, audience }: TokenSettings): VerifyToken {
  const secrets = [secret, previousSecret].flatMap((value) => (value ? createSecretKey(Buffer.from(value)) : []));
  const publicKeys = jwksUrl === undefined ? undefined : remoteKeys(jwksUrl);

  async function verifiedPayload(token: string): Promise<JWTPayload> {
    if (publicKeys && !HMAC_ALGORITHMS.includes(decodeProtectedHeader(token).alg ?? "")) {
      return (await jwtVerify(token, publicKeys, { issuer, audience })).payload;
    }
    for (const key of secrets) {
      try {
        return (await jwtVerify(token, key, { issuer, audience, algorithms: HMAC_ALGORITHMS })).payload;
      } catch (error) {
        if (!(error instanceof errors.JWSSignatureVerificationFailed)) throw error;
      }
    }
    throw new errors.JWSSignatureVerificationFailed();
  }

  return async function verifyToken(token) {
    if (token === undefined || token === null || token === "") {
      throw new TokenError("TOKEN_MISSING", "No token was given: connect with { auth: { token } }");
    }
    if (typeof token !== "string") throw new TokenError("TOKEN_INVALID", "The token must be a string");
    const payload = await verifiedPayload(token.trim().replace(/^bearer\s+/i, "")).catch((error: unknown) => {
      throw explain(error);
    });
    return parse(claimsSchema, payload);
  };
}

/** Tells a key server that is down, which a client should wait for, from a token that names no key of it. */
function remoteKeys(url: string) {
  const lookUp = createRemoteJWKSet(new URL(url));
  return (...request: Parameters<typeof lookUp>) =>
    lookUp(...request).catch((cause: unknown) => {
      const faultsOfToken = [errors.JWKSNoMatchingKey, errors.JWKSMultipleMatchingKeys, errors.JOSENotSupported];
      if (faultsOfToken.some((fault) => cause instanceof fault)) throw cause;
      throw new TokenError("AUTH_UNAVAILABLE", "The keys at JWKS_URL could not be fetched", { cause });
    });
}

function explain(error: unknown): TokenError {
  if (error instanceof TokenError) return error;
  if (error instanceof errors.JWTExpired) return new TokenError("TOKEN_EXPIRED", "The token has expired");
  return new TokenError("TOKEN_INVALID", `The token ${faultOf(error)}`);
}

function faultOf(error: unknown): string {
  if (error instanceof errors.JWTClaimValidationFailed) return `has a wrong or missing "${error.claim}" claim`;
  if (error instanceof errors.JWSSignatureVerificationFailed) return "has a wrong signature";
  if (error instanceof errors.JWKSNoMatchingKey) return "is signed with an unknown key";
  if (error instanceof errors.JWKSMultipleMatchingKeys) return 'needs a "kid" to choose among the keys';
  if (error instanceof errors.JOSEAlgNotAllowed || error instanceof errors.JOSENotSupported) {
    return "is signed with an algorithm that is not accepted";
  }
  return "is not a well-formed JWT";
}

function parse<Schema extends z.ZodType>(schema: Schema, value: unknown): z.output<Schema> {
  const result = schema.safeParse(value);
  if (result.success) return result.data;
  const [issue] = result.error.issues;
  throw new TokenError("TOKEN_INVALID", `The token's "${issue?.path.join(".")}" claim ${issue?.message}`);
}
