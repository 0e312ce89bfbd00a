import { setTimeout as sleep } from "node:timers/promises";
import { messageOf } from "../../adapters/wire/errors";
import { unwrap } from "../settings/environment";
import type { Member } from "./member";
import { WARREN_COMMAND } from "./program";
import { shellLine } from "./shell-line";
import { startStack, type Stack, type StackOptions } from "./stack";
import { ensureInstalled, SERVICES } from "./system-packages";

/** Long enough to watch a worker's keys move away before they come back. */
const RESTART_DELAY_MS = 10_000;

const say = (message: string) => void process.stdout.write(`${message}\n`);

/** Runs a stack until a signal ends it. */
export async function runStack(options: Pick<StackOptions, "workers" | "legacy" | "port">): Promise<void> {
  await ensureInstalled(SERVICES);

  const interrupted = new AbortController();
  const abort = interrupted.signal;
  const stopRequested = new Promise((resolve) => abort.addEventListener("abort", resolve));
  // The handlers stay, because npm passes on a Ctrl-C that the terminal has already delivered.
  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(signal, () => interrupted.abort());
  process.stdout.on("error", () => interrupted.abort());

  let stack: Stack;
  let running = false;
  try {
    stack = await startStack({
      ...options,
      env: { LOG_LEVEL: process.env.LOG_LEVEL ?? "warn" },
      abort,
      onProgress: say,
      // A program that fails to start is quoted in the error.
      onOutput: (program, text) => running && say(text.trimEnd().replace(/^/gm, `${program}: `)),
    });
  } catch (error) {
    if (abort.aborted) return say("Stopped");
    throw error;
  }

  running = true;
  say(welcome(stack));
  for (const member of [...stack.workers, stack.gateway]) void keepRunning(member, abort);
  await stopRequested;
  running = false;
  await stack.stop();
  say("Stopped");
}

async function keepRunning(member: Member, abort: AbortSignal): Promise<void> {
  while (!abort.aborted) {
    await member.program.exited;
    if (abort.aborted) return;
    say(`${member.name} ended; it starts again in ${RESTART_DELAY_MS / 1000} s`);
    try {
      await sleep(RESTART_DELAY_MS, undefined, { signal: abort });
      await member.start();
      say(`${member.name} is back, pid ${member.pid}`);
    } catch (error) {
      if (!abort.aborted) say(messageOf(error));
    }
  }
}

function welcome(stack: Stack): string {
  // A secret that came from the environment is the user's own, and stays off the screen.
  const given = (name: string) => unwrap(process.env[name]) !== undefined;
  const apiKey = given("API_KEY") ? '"$API_KEY"' : stack.apiKey;
  const jwtSecret = given("JWT_SECRET") ? '"$JWT_SECRET"' : stack.jwtSecret;
  // Not `npx warren`, which in another folder would fetch some other package of that name.
  const warren = shellLine(["node", WARREN_COMMAND]);
  const row = (name: string, text: string) => `  ${name.padEnd(11)}${text}`;
  return [
    "",
    "Warren is ready",
    "",
    row("clients", stack.url),
    row("gateway", stack.gatewayUrl),
    row("dashboard", `${stack.gatewayUrl}/${given("API_KEY") ? "" : `#key=${stack.apiKey}`}`),
    row("RabbitMQ", stack.amqpUrl),
    row("Redis", stack.redisUrl ?? "none"),
    ...stack.workers.map(({ name, url, adminUrl, pid }) =>
      row(name, `${url}  metrics ${adminUrl}/metrics  pid ${pid}`),
    ),
    "",
    "Listen in a second terminal:",
    `  JWT_SECRET=${jwtSecret} ${warren} listen --url ${stack.url} acme/news`,
    "",
    "Publish from a third:",
    `  API_KEY=${apiKey} ${warren} publish --gateway ${stack.gatewayUrl} acme/news message '{"text":"hi"}'`,
    "",
    "Ctrl-C stops everything.",
  ].join("\n");
}
