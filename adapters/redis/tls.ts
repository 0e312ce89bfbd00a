import { checkServerIdentity, type ConnectionOptions as TlsOptions } from "node:tls";

/**
 * A TLS socket can report two errors, such as a bad certificate and then the server's alert. ioredis listens for one,
 * so the second would end the process, and most of its sockets are out of our reach. But Node itself listens for the
 * errors of a socket that has a signal. Each gets its own, which never fires: a shared one would keep dead sockets.
 */
export function withEveryErrorHeard(tls: TlsOptions): TlsOptions & { signal: AbortSignal } {
  return {
    ...tls,
    get signal() {
      return new AbortController().signal;
    },
  };
}

/**
 * Accepts a server whose certificate names the address at which it was announced, or one of `urlHosts`. Clusters and
 * Sentinels often announce IP addresses, which a certificate for the service does not hold. A fixed `servername` would
 * refuse those whose servers have a certificate each. An application's own name or check is left as it is.
 */
export function withUrlHostsAccepted(tls: TlsOptions, urlHosts: string[]): TlsOptions {
  if (tls.servername || tls.checkServerIdentity) return tls;
  return {
    ...tls,
    checkServerIdentity(announced, certificate) {
      const names = [...new Set([announced, ...urlHosts])];
      if (names.some((name) => checkServerIdentity(name, certificate) === undefined)) return undefined;
      const held = certificate.subjectaltname ?? "no alternative name";
      return new Error(`its certificate is not for ${names.join(" or ")}: it has ${held}`);
    },
  };
}
