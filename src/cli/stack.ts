import { Command } from "commander";
import { wholeNumber } from "./whole-number";

const MAX_WORKERS = 256;

export function stackCommand(): Command {
  return new Command("stack")
    .description("run a whole cluster on loopback: RabbitMQ, Redis, workers, NGINX and the gateway")
    .option("--workers <n>", "workers in the affinity pool", wholeNumber(1, MAX_WORKERS), 4)
    .option(
      "--legacy <n>",
      "workers for clients without a prefix; with 0 the others serve them",
      wholeNumber(0, MAX_WORKERS),
      2,
    )
    .option("--port <port>", "where clients connect; the gateway takes the next port", wholeNumber(1, 65_534), 8080)
    .action(async (flags: { workers: number; legacy: number; port: number }) => {
      const { runStack } = await import("../stack/foreground.js");
      await runStack(flags);
    });
}
