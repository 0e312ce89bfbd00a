import { basename } from "node:path";
import { Child } from "./child";
import { LOOPBACK } from "./ports";
import { WARREN_COMMAND } from "../package-root";

export interface ProgramOptions {
  /** The JavaScript file to run. Default: the built `warren` command. */
  script?: string;
  args?: string[];
  /** Options for Node itself, such as `--expose-gc`. */
  nodeArgs?: string[];
  /** Added to this process's environment; `undefined` removes a variable. */
  env?: NodeJS.ProcessEnv;
  /** Resolve only once this URL answers with a 2xx status. */
  readyUrl?: string;
  name?: string;
  onOutput?: (text: string) => void;
  abort?: AbortSignal;
}

export type Program = Child;

const PROBE_TIMEOUT_MS = 2000;
const LISTENING = { worker: /^\{.*"msg":"Listening"\}$/m, gateway: /^\{.*"msg":"The gateway is listening"\}$/m };

/** Starts a Node program. */
export async function startProgram(options: ProgramOptions): Promise<Program> {
  const { script = WARREN_COMMAND, args = [], nodeArgs = [], readyUrl } = options;
  const program = new Child({
    name: options.name ?? [basename(script), ...args.slice(0, 1)].join(" "),
    command: process.execPath,
    args: [...nodeArgs, script, ...args],
    env: { ...process.env, ...options.env },
    onOutput: options.onOutput,
  });
  if (readyUrl !== undefined) await program.waitUntil(() => answersOk(readyUrl), options.abort);
  return program;
}

/** Starts `warren gateway` on a port that the system chooses, and resolves once it is ready. */
export async function startGatewayProgram(env: NodeJS.ProcessEnv): Promise<{ program: Program; url: string }> {
  const own = { HOST: LOOPBACK, GATEWAY_PORT: "0", LOG_LEVEL: "info" };
  const program = await startProgram({ args: ["gateway"], env: { ...own, ...env } });
  const url = `http://${LOOPBACK}:${(await portsOf(program, "gateway")).port}`;
  await program.waitUntil(() => answersOk(`${url}/readyz`));
  return { program, url };
}

/** The ports of a worker or a gateway that was given port 0. It logs them, at the level `info`, once it listens. */
export async function portsOf(
  program: Program,
  kind: keyof typeof LISTENING,
): Promise<{ port: number; adminPort?: number }> {
  const line = () => LISTENING[kind].exec(program.output())?.[0];
  await program.waitUntil(() => line() !== undefined);
  return JSON.parse(line()!) as { port: number; adminPort?: number };
}

export async function answersOk(url: string): Promise<boolean> {
  try {
    // A kept connection could be closed by the server just as the caller's next request takes it.
    const response = await fetch(url, {
      headers: { connection: "close" },
      signal: AbortSignal.timeout(PROBE_TIMEOUT_MS),
    });
    await response.arrayBuffer();
    return response.ok;
  } catch {
    return false;
  }
}
