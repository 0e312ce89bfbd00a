import { isIP } from "node:net";
import { unescape } from "node:querystring";
import type { ConnectionOptions as TlsOptions } from "node:tls";
import type { RedisOptions as ClientOptions } from "ioredis";
import { invalid, isServiceUrl } from "../base/option-checks";
import { withEveryErrorHeard, withUrlHostsAccepted } from "./tls";

interface Server {
  host: string;
  port: number;
}

/** Where a Redis URL leads. */
export interface RedisAddress {
  /** For logs: it holds no password. */
  readonly label: string;
  /** For a single server, whose URL ioredis reads itself. */
  readonly url?: string;
  /** For Redis Cluster: the nodes that are asked for the others. */
  readonly nodes?: Server[];
  readonly options: ClientOptions;
}

export const REDIS_URL_FORMS =
  "redis://host:port, redis+cluster://host:port,host:port or redis+sentinel://host:port,host:port/NAME, " +
  "with rediss in place of redis for TLS, and any special character in a password percent-encoded";

/** `URL` takes only one host. An @ after the hosts would be the end of a password that has a bare / ? or #. */
const LIST_URL =
  /^rediss?\+(cluster|sentinel):\/\/(?:([^:/?#\s]*)(?::([^/?#\s]*))?@)?([^@/?#\s]+)(?:\/([^@/?#\s]+))?\/?(\?[^#\s]*)?$/i;
const SENTINEL_PARAMETERS = ["db", "sentinelUsername", "sentinelPassword"];
const [REDIS_PORT, SENTINEL_PORT] = [6379, 26_379];

export const usesTls = (url: string): boolean => /^rediss/i.test(url);

/** Throws on a bad URL, without repeating it. */
export function resolveRedisAddress(url: unknown, tls: TlsOptions | undefined): RedisAddress {
  const address = typeof url === "string" && parseRedisUrl(url, tls);
  if (!address) throw invalid("redisUrl", `a URL such as ${REDIS_URL_FORMS}`);
  if (tls && !address.options.tls) throw invalid("redisTls", "set only with a redisUrl that starts with rediss");
  return address;
}

/** Returns nothing for a bad URL. */
export function parseRedisUrl(url: string, given?: TlsOptions): RedisAddress | undefined {
  if (!isDecodable(url)) return undefined;
  const tls = usesTls(url) ? { ...given } : undefined;
  if (!isServiceUrl(url, ["redis", "rediss"])) return parseListUrl(url, tls);
  const parsed = new URL(url);
  // Node names no server unless it is told to, and a shared proxy finds the database by that name.
  const servername = isIP(hostOf(parsed)) ? undefined : parsed.hostname;
  return { label: parsed.host, url, options: tls ? { tls: withEveryErrorHeard({ servername, ...tls }) } : {} };
}

function parseListUrl(url: string, given: TlsOptions | undefined): RedisAddress | undefined {
  const [, kind, username, password, hosts, name, query] = LIST_URL.exec(url) ?? [];
  const isCluster = kind?.toLowerCase() === "cluster";
  const servers = hosts && parseServers(hosts, isCluster ? REDIS_PORT : SENTINEL_PORT);
  if (!servers) return undefined;
  const urlHosts = servers.map(({ host }) => host);
  const tls = given && withEveryErrorHeard(withUrlHostsAccepted(given, urlHosts));
  const options = { username: username && unescape(username), password: password && unescape(password), tls };
  // A cluster has only database 0.
  if (isCluster) return query || (name ?? "0") !== "0" ? undefined : { label: hosts, nodes: servers, options };

  const parameters = new URLSearchParams(query?.replaceAll("+", "%2B"));
  const db = parameters.get("db") ?? "0";
  const isKnown = [...parameters.keys()].every((key) => SENTINEL_PARAMETERS.includes(key));
  if (!name || !isKnown || !/^\d+$/.test(db)) return undefined;
  return {
    label: `${hosts} (Sentinel)`,
    options: {
      ...options,
      sentinels: servers,
      name: unescape(name),
      db: Number(db),
      sentinelUsername: parameters.get("sentinelUsername") ?? undefined,
      // Sentinels mostly share the servers' password or have none, and one that has none accepts any.
      sentinelPassword: parameters.get("sentinelPassword") ?? options.password,
      ...(tls && { sentinelTLS: tls, enableTLSForSentinelMode: true }),
    },
  };
}

/** A stray % in a password might be meant as it stands, or be half an escape. */
function isDecodable(url: string): boolean {
  try {
    return decodeURIComponent(url) !== "";
  } catch {
    return false;
  }
}

function parseServers(list: string, defaultPort: number): Server[] | undefined {
  const hosts = list.split(",");
  if (!hosts.every((host) => host !== "" && URL.canParse(`redis://${host}`))) return undefined;
  return hosts
    .map((host) => new URL(`redis://${host}`))
    .map((server) => ({ host: hostOf(server), port: Number(server.port || defaultPort) }));
}

/** Without the brackets of an IPv6 address. */
const hostOf = ({ hostname }: URL): string => hostname.replace(/^\[|\]$/g, "");
