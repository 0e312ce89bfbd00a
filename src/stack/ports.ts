import { randomInt } from "node:crypto";
import { connect, createServer } from "node:net";

export const LOOPBACK = "127.0.0.1";

// Below the range from which kernels number outgoing connections, so that a port stays free while its server starts.
const LOWEST_PORT = 16_000;
const HIGHEST_PORT = 32_767;
const MAX_ATTEMPTS = 1000;

const handedOut = new Set<number>();

/** A loopback port that nothing listens on and that this process has not been given before. */
export async function freePort(): Promise<number> {
  for (let attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
    const port = randomInt(LOWEST_PORT, HIGHEST_PORT + 1);
    if (handedOut.has(port)) continue;
    handedOut.add(port);
    if ((await listenError(port)) === undefined) return port;
  }
  throw new Error(`Found no free port from ${LOWEST_PORT} to ${HIGHEST_PORT}`);
}

/** The wanted port, or any free one. A port in use is refused, or its present owner would pass for our service. */
export async function claimPort(wanted: number | undefined, purpose: string): Promise<number> {
  if (wanted === undefined) return freePort();
  const code = (await acceptsConnections(wanted)) ? "EADDRINUSE" : await listenError(wanted);
  if (code === "EADDRINUSE") throw new Error(`Port ${wanted}, wanted for ${purpose}, is in use`);
  if (code !== undefined) throw new Error(`Cannot listen on port ${wanted}, wanted for ${purpose}: ${code}`);
  handedOut.add(wanted);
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
