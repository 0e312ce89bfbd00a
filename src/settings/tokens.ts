import type { z } from "zod";
import type { TokenSettings } from "../tokens/token";
import { readEnvironment, SettingsError, type Environment } from "./environment";
import { secret, text, webUrl } from "./values";

/** HS256 needs a key as long as its hash (RFC 7518, section 3.2). */
const MIN_SECRET_BYTES = 32;

/** For programs that sign tokens. */
export const signingVariables = {
  JWT_SECRET: secret(MIN_SECRET_BYTES).optional(),
  JWT_ISSUER: text().optional(),
  JWT_AUDIENCE: text().optional(),
};

/** For programs that verify them. */
export const verifyingVariables = {
  ...signingVariables,
  JWT_SECRET_PREVIOUS: secret(MIN_SECRET_BYTES).optional(),
  JWKS_URL: webUrl().optional(),
  JWT_USER_CLAIM: text().optional(),
  JWT_TENANT_CLAIM: text().optional(),
  JWT_ROOMS_CLAIM: text().optional(),
  JWT_ALLOW_CLAIM: text().optional(),
  JWT_PRESENCE_CLAIM: text().optional(),
  JWT_PUBLISH_CLAIM: text().optional(),
  JWT_HISTORY_CLAIM: text().optional(),
  JWT_INFO_CLAIM: text().optional(),
  JWT_AUDIENCE_CLAIM: text().optional(),
};

export function tokenSettings(values: z.output<z.ZodObject<typeof verifyingVariables>>): TokenSettings {
  if (values.JWKS_URL && !values.JWT_AUDIENCE && !values.JWT_ISSUER) {
    const reason =
      "a provider may sign for other applications with the same keys, and their tokens could name any tenant";
    throw new SettingsError(`JWKS_URL needs JWT_AUDIENCE or JWT_ISSUER: ${reason}`);
  }
  return {
    secret: values.JWT_SECRET,
    previousSecret: values.JWT_SECRET_PREVIOUS,
    jwksUrl: values.JWKS_URL,
    issuer: values.JWT_ISSUER,
    audience: values.JWT_AUDIENCE,
    claimNames: {
      sub: values.JWT_USER_CLAIM,
      tenant: values.JWT_TENANT_CLAIM,
      rooms: values.JWT_ROOMS_CLAIM,
      allow: values.JWT_ALLOW_CLAIM,
      presence: values.JWT_PRESENCE_CLAIM,
      publish: values.JWT_PUBLISH_CLAIM,
      history: values.JWT_HISTORY_CLAIM,
      info: values.JWT_INFO_CLAIM,
      aud: values.JWT_AUDIENCE_CLAIM,
    },
  };
}

/** For the tools that cannot work without a secret. */
export function readSigningSettings(environment: Environment): TokenSettings & { secret: string } {
  const values = readEnvironment(signingVariables, environment);
  if (!values.JWT_SECRET) throw new SettingsError("JWT_SECRET is required: the one that the workers have");
  return { ...tokenSettings(values), secret: values.JWT_SECRET };
}
