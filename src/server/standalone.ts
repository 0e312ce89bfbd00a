import { isIPv6 } from "node:net";
import type { Logger } from "pino";
import type { MemoryBus } from "../../adapters";
import { tryIt, type Trial } from "../program/try-it";
import { unwrap, type Environment } from "../settings/environment";
import { makeSecret, type WorkerSettings } from "./settings";

/** The single-process mode: starts the gateway on the worker's in-process bus, and tells the user how to try it. */
export async function startOwnGateway(
  environment: Environment,
  settings: WorkerSettings,
  { logger, bus, clientPort }: { logger: Logger; bus: MemoryBus; clientPort: number },
): Promise<{ close(): Promise<void> }> {
  const { startGateway } = await import("../gateway/gateway.js");
  const { readGatewaySettings } = await import("../gateway/settings.js");

  const clientUrl = urlOf(settings.host, clientPort);
  const made = {
    ...(settings.madeSecret && { JWT_SECRET: settings.madeSecret }),
    ...(!unwrap(environment.API_KEY) && { API_KEY: makeSecret() }),
  };
  const gatewaySettings = readGatewaySettings({ PUBLIC_URL: clientUrl, ...environment, ...made });
  const gateway = await startGateway(gatewaySettings, { logger, bus });

  // Not through the logger: only secrets that were made for this run are shown, and only here.
  process.stdout.write(welcome(clientUrl, urlOf(settings.host, gateway.port), made));
  return gateway;
}

function urlOf(host: string, port: number): string {
  if (host === "0.0.0.0" || host === "::") return `http://127.0.0.1:${port}`;
  return `http://${isIPv6(host) ? `[${host}]` : host}:${port}`;
}

function welcome(clientUrl: string, gatewayUrl: string, made: Trial["made"]): string {
  return `
AMQP_URL is not set, so Warren runs alone in one process, on an in-process bus.

  Clients   ${clientUrl}
  Gateway   ${gatewayUrl}

${tryIt({ clientUrl, gatewayUrl, made })}

`;
}
