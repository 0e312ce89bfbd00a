import { randomInt } from "node:crypto";
import { createSocket } from "node:dgram";
import { once } from "node:events";
import { connect, createServer } from "node:net";

export const LOOPBACK = "127.0.0.1";

// Below the range from which kernels number outgoing connections, so that a port stays free while its server starts.
const LOWEST_PORT = 16_000;
const HIGHEST_PORT = 32_767;
const MAX_ATTEMPTS = 1000;
const MAX_STARTS = 3;
/** As Node, Erlang, NGINX, HAProxy, Redis and `claimPort` say it. */
const PORT_TAKEN = /EADDRINUSE|address (?:already )?in use|distribution port \d+ in use|, is in use/i;

/**
 * A loopback port for a server that cannot bind port 0, or that must come back at the same address. Nothing listens on
 * it, and no process is given it again while this one lives.
 */
export async function freePort(): Promise<number> {
  return freePortPair(0);
}

/** The same, for a server that also listens on the port that lies `distance` above. */
export async function freePortPair(distance: number): Promise<number> {
  for (let attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
    const port = randomInt(LOWEST_PORT, HIGHEST_PORT + 1 - distance);
    if ((await reserve(port)) && (distance === 0 || (await reserve(port + distance)))) return port;
  }
  throw new Error(`Found no free port from ${LOWEST_PORT} to ${HIGHEST_PORT}`);
}

/** Runs `start`, which chooses free ports, again if a program that knows nothing of reservations took one first. */
export async function retryIfPortTaken<Started>(start: () => Promise<Started>): Promise<Started> {
  for (let starts = 1; ; starts++) {
    try {
      return await start();
    } catch (error) {
      if (starts === MAX_STARTS || !PORT_TAKEN.test(String(error))) throw error;
    }
  }
}

/** Starts a server on the wanted port, or else on any free one. */
export async function onPort<Started>(
  wanted: number | undefined,
  purpose: string,
  start: (port: number) => Promise<Started>,
): Promise<Started> {
  if (wanted !== undefined) return start(await claimPort(wanted, purpose));
  return retryIfPortTaken(async () => start(await freePort()));
}

/** A reservation is the UDP port of the same number, which no TCP server minds, and which ends with its process. */
async function reserve(port: number): Promise<boolean> {
  const lock = createSocket("udp4").unref();
  const isLocked = await once(lock.bind(port, LOOPBACK), "listening").then(Boolean, () => false);
  // Only then, or this probe could be in the way of the server that the port is reserved for.
  const isFree = isLocked && (await listenError(port)) === undefined;
  if (!isFree) lock.close();
  return isFree;
}

/** A port in use is refused, or its present owner would pass for our service. */
export async function claimPort(wanted: number, purpose: string): Promise<number> {
  const code = (await acceptsConnections(wanted)) ? "EADDRINUSE" : await listenError(wanted);
  if (code === "EADDRINUSE") throw new Error(`Port ${wanted}, wanted for ${purpose}, is in use`);
  if (code !== undefined) throw new Error(`Cannot listen on port ${wanted}, wanted for ${purpose}: ${code}`);
  return wanted;
}

export function acceptsConnections(port: number): Promise<boolean> {
  return new Promise((resolve) => {
    const socket = connect(port, LOOPBACK);
    socket.once("error", () => resolve(false));
    socket.once("connect", () => {
      socket.destroy();
      resolve(true);
    });
  });
}

function listenError(port: number): Promise<string | undefined> {
  return new Promise((resolve) => {
    const server = createServer();
    server.once("error", (error: NodeJS.ErrnoException) => resolve(error.code ?? error.message));
    server.listen(port, LOOPBACK, () => server.close(() => resolve(undefined)));
  });
}
