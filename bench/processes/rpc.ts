import { fork } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";

type Remote<Api> = {
  [Name in keyof Api]: Api[Name] extends (...args: infer Args) => infer Result
    ? (...args: Args) => Promise<Awaited<Result>>
    : never;
};

/** A process of this folder, whose functions the benchmark calls. */
export interface Child<Api> {
  pid: number;
  call: Remote<Api>;
  /** Sends SIGKILL and waits for the exit. */
  stop(): Promise<void>;
}

interface Request {
  id: number;
  name: string;
  args: unknown[];
}

interface Reply {
  id: number;
  result?: unknown;
  error?: string;
}

/** V8 collects a heap some seconds after it goes quiet, which would fall into the next contender's turn. */
const NODE_FLAGS = ["--expose-gc", "--no-memory-reducer"];

export function spawnChild<Api>(script: string): Child<Api> {
  const child = fork(join(__dirname, script), { execArgv: NODE_FLAGS, serialization: "advanced" });
  const exited = once(child, "exit");
  const waiting = new Map<number, (reply: Reply) => void>();
  let nextId = 0;

  child.on("message", (reply: Reply) => waiting.get(reply.id)?.(reply));
  child.on("exit", (code, signal) => {
    for (const [id, settle] of waiting) settle({ id, error: `the process ended with ${signal ?? `code ${code}`}` });
  });

  const request = (name: string, args: unknown[]) =>
    new Promise((resolve, reject) => {
      const id = nextId++;
      const settle = ({ result, error }: Reply) => {
        waiting.delete(id);
        if (error === undefined) resolve(result);
        else reject(new Error(`${script}.${name}: ${error}`));
      };
      waiting.set(id, settle);
      child.send({ id, name, args } satisfies Request, (error) => error && settle({ id, error: error.message }));
    });

  return {
    pid: child.pid!,
    call: new Proxy({} as Remote<Api>, {
      get:
        (_, name: string) =>
        (...args: unknown[]) =>
          request(name, args),
    }),
    async stop() {
      child.kill("SIGKILL");
      await exited;
    },
  };
}

/** Answers the parent's calls, and ends the process when the parent is gone. */
export function answerCalls(api: Record<string, (...args: never[]) => unknown>): void {
  const answer = async ({ id, name, args }: Request): Promise<Reply> => {
    try {
      return { id, result: await api[name]!(...(args as never[])) };
    } catch (error) {
      return { id, error: error instanceof Error ? error.message : String(error) };
    }
  };
  process.on("message", (request: Request) => void answer(request).then((reply) => process.send!(reply)));
  process.on("disconnect", () => process.exit());
}
