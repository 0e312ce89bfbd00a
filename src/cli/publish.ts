import { Command } from "commander";
import { buffer } from "node:stream/consumers";
import { messageOf } from "../../adapters/wire/errors";
import { checkJson } from "../../adapters/wire/json-text";
import { DEFAULT_LIMITS } from "../../adapters/wire/limits";

const DEFAULT_GATEWAY_URL = "http://127.0.0.1:8081";
const TIMEOUT_MS = 60_000;
/** The gateway has the real limits. */
const NO_LIMITS = { ...DEFAULT_LIMITS, maxPayloadBytes: Infinity, maxPayloadDepth: 1000 };

export function publishCommand(): Command {
  return new Command("publish")
    .description("publish one event through the gateway, with API_KEY")
    .usage("[options] <room> <event> [json]\n       warren publish [options] --everyone <event> [json]")
    .argument("<words...>", "the room, the event's name, and its data as JSON (- reads it from standard input)")
    .option("--everyone", "send it to every socket, in place of a room")
    .option("--gateway <url>", `the gateway (default: GATEWAY_URL, or ${DEFAULT_GATEWAY_URL})`)
    .addHelpText("after", `\nExample:\n  warren publish acme/news message '{"text":"hi"}'`)
    .action(async (words: string[], options: { everyone?: boolean; gateway?: string }) => {
      const { readEnvironment } = await import("../settings/environment.js");
      const { text, url } = await import("../settings/values.js");
      const body = await bodyOf(words, options.everyone);
      const { API_KEY, GATEWAY_URL } = readEnvironment(
        {
          API_KEY: text().regex(/^[ -~]+$/, "must be printable ASCII"),
          GATEWAY_URL: url("http", "https").default(DEFAULT_GATEWAY_URL),
        },
        { ...process.env, GATEWAY_URL: options.gateway ?? process.env.GATEWAY_URL },
      );
      console.log(await post(GATEWAY_URL, API_KEY, body));
    });
}

async function bodyOf(words: string[], everyone = false): Promise<string> {
  const [event, json, ...surplus] = words.slice(everyone ? 0 : 1);
  if (event === undefined) throw new Error("Expected a room, then an event's name");
  if (surplus.length > 0) throw new Error("Too many arguments: put the JSON in single quotes");

  const head = JSON.stringify({ ...(everyone ? { everyone } : { rooms: [words[0]] }), event });
  if (json === undefined) return head;
  // Spliced in as text: parsing it would round large integers.
  const data = checkJson(json === "-" ? await buffer(process.stdin) : json, NO_LIMITS);
  return `${head.slice(0, -1)},"data":${data}}`;
}

async function post(gatewayUrl: string, apiKey: string, body: string): Promise<string> {
  const { origin, pathname } = new URL(gatewayUrl);
  const response = await fetch(`${origin}${pathname.replace(/\/$/, "")}/v1/publish`, {
    method: "POST",
    headers: { Authorization: `Bearer ${apiKey}`, "Content-Type": "application/json" },
    body,
    signal: AbortSignal.timeout(TIMEOUT_MS),
  }).catch((cause: Error) => {
    throw new Error(`Cannot reach the gateway at ${origin}: ${messageOf(cause.cause ?? cause)}`, { cause });
  });
  const answer = (await response.text()).trim();
  if (!response.ok) throw new Error(`The gateway at ${origin} answered ${response.status}: ${answer}`);
  return answer;
}
