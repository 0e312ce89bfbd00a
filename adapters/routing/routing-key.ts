import { ownOptions, type OptionNames } from "../base/own-options";
import { portableFingerprint64 } from "./portable-fingerprint";

export interface RoutingKeyOptions {
  /** The text before the colon. Default `"w"`. */
  type?: string;
  /** How many hex digits of the hash to keep, 1 to 16. Default 2, which gives 256 keys. */
  length?: number;
}

const KEY_OPTIONS: OptionNames<RoutingKeyOptions> = { type: true, length: true };
const HASH_DIGITS = 16;

const fingerprint64 = nativeFingerprint64() ?? portableFingerprint64;

/** Nothing in a bundle, or on a platform for which farmhash has no binary. */
function nativeFingerprint64(): typeof portableFingerprint64 | undefined {
  try {
    // Bundlers follow `require` and `module.require`, and fail on farmhash's binaries. They do not follow this, and
    // the `module` that they supply has no such method.
    const host = module;
    return (host.require("farmhash") as typeof import("farmhash")).fingerprint64;
  } catch {
    return undefined;
  }
}

/**
 * The AMQP routing key of a tenant: `routingKey("tenant-42")` is `"w:05"`.
 *
 * The hash is FarmHash's `fingerprint64` of the tenant's UTF-8 bytes, the only FarmHash that is the same on every
 * platform and in every language.
 */
export function routingKey(tenant: string, options?: RoutingKeyOptions): string {
  const { type = "w", length = 2 } = options ? ownOptions(options, KEY_OPTIONS) : {};
  if (typeof tenant !== "string" || tenant === "") {
    throw new TypeError(`Expected the tenant to be a non-empty string, got ${describe(tenant)}`);
  }
  if (typeof type !== "string" || type === "") {
    throw new TypeError(`Expected the key's type to be a non-empty string, got ${describe(type)}`);
  }
  if (!Number.isInteger(length) || length < 1 || length > HASH_DIGITS) {
    throw new RangeError(`Expected the key's length to be an integer from 1 to ${HASH_DIGITS}, got ${String(length)}`);
  }
  return `${type}:${fingerprint64(tenant).toString(16).padStart(HASH_DIGITS, "0").slice(0, length)}`;
}

/** The Socket.IO `path` that takes a tenant's clients to one worker: `"/w/05/socket.io/"` for `"tenant-42"`. */
export function affinityPath(tenant: string): string {
  return `/${routingKey(tenant).replace(":", "/")}/socket.io/`;
}

function describe(value: unknown): string {
  if (value === "") return "an empty string";
  return value === null ? "null" : typeof value;
}
