import { WARREN_COMMAND } from "../package-root";
import { shellLine } from "./shell-line";

export interface Trial {
  clientUrl: string;
  gatewayUrl: string;
  /** The secrets that were made for this run. One that came from the environment stays off the screen. */
  made: { JWT_SECRET?: string; API_KEY?: string };
}

/** Commands to paste, which send an event, receive it and show the cluster. */
export function tryIt({ clientUrl, gatewayUrl, made }: Trial): string {
  const secret = (name: keyof typeof made) => `${name}=${made[name] ?? `"$${name}"`}`;
  // Not `npx warren`, which in another folder would fetch some other package of that name.
  const warren = shellLine(["node", WARREN_COMMAND]);
  return [
    "Listen in a second terminal:",
    `  ${secret("JWT_SECRET")} ${warren} listen --url ${clientUrl} acme/news`,
    "",
    "Publish from a third:",
    `  ${secret("API_KEY")} ${warren} publish --gateway ${gatewayUrl} acme/news message '{"text":"hi"}'`,
    "",
    "See the cluster:",
    `  ${gatewayUrl}/${made.API_KEY ? `#key=${made.API_KEY}` : ""}`,
    `  ${secret("API_KEY")} ${warren} status --gateway ${gatewayUrl}`,
  ].join("\n");
}
