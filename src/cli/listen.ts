import { Command } from "commander";
import type { ListenOptions } from "./listener";
import { wholeNumber } from "./whole-number";

export function listenCommand(): Command {
  return new Command("listen")
    .description("connect as a client and print each event as a line of JSON")
    .argument("[room...]", "rooms of one tenant, such as acme, acme/news, or acme/@ann for that user's")
    .option("--url <origin>", "a worker, or NGINX", "http://127.0.0.1:3000")
    .option("--token <jwt>", "use this token and subscribe to the rooms (default: sign one with JWT_SECRET)")
    .option("--legacy", "connect on /socket.io/, without affinity")
    .option("-n, --count <n>", "exit after this many events", wholeNumber(1, 2 ** 31))
    .action(async (rooms: string[], options: ListenOptions) => {
      const { runListener } = await import("./listener.js");
      await runListener(rooms, options);
    });
}
