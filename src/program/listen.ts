import { once } from "node:events";
import type { AddressInfo, Server } from "node:net";
import { SettingsError } from "../settings/environment";

/** Room for a storm of reconnects; the kernel cuts it down to `net.core.somaxconn`. */
const BACKLOG = 4096;

/** Resolves to the port that was taken. A failure names the variable to change. */
export async function listen(server: Server, host: string, port: number, portVariable: string): Promise<number> {
  try {
    await once(server.listen({ host, port, backlog: BACKLOG }), "listening");
  } catch (cause) {
    const { code } = cause as NodeJS.ErrnoException;
    if (code === "EADDRINUSE") throw new SettingsError(`${portVariable} ${port} is already in use`, { cause });
    if (code === "EACCES") throw new SettingsError(`${portVariable} ${port} needs more privileges`, { cause });
    throw new SettingsError(`HOST ${host} is not an address of this machine (${code})`, { cause });
  }
  return (server.address() as AddressInfo).port;
}
