import { Command } from "commander";
import { callGateway, GATEWAY_OPTION } from "./gateway-client";

const EXIT_CODE_PROBLEMS = 2;

export function statusCommand(): Command {
  return new Command("status")
    .description("show the workers, their keys and traffic, and what is wrong, with API_KEY")
    .option(...GATEWAY_OPTION)
    .option("--json", "print the gateway's answer to GET /v1/cluster")
    .option("--check", `exit with ${EXIT_CODE_PROBLEMS} if something is wrong`)
    .action(async (options: { gateway?: string; json?: boolean; check?: boolean }) => {
      const { clusterViewSchema } = await import("../gateway/cluster/view.js");
      const { describeCluster } = await import("../gateway/cluster/terminal.js");
      const answer = await callGateway(options.gateway, "/v1/cluster");
      const { data: cluster } = clusterViewSchema.safeParse(parseOrNothing(answer));
      if (!cluster) throw new Error("The answer is not from a Warren gateway of this version: check --gateway");

      const colours = process.stdout.isTTY && process.stdout.hasColors();
      console.log(options.json ? JSON.stringify(cluster, null, 2) : describeCluster(cluster, colours));
      if (options.check && cluster.problems.length > 0) process.exitCode = EXIT_CODE_PROBLEMS;
    });
}

function parseOrNothing(json: string): unknown {
  try {
    return JSON.parse(json);
  } catch {
    return undefined;
  }
}
