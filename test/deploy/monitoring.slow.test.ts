import { execFileSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { parse, stringify } from "yaml";
import { freePort, startStack, type Stack } from "../../src/stack";
import { findBinary } from "../../src/stack/binaries";
import { Child } from "../../src/stack/child";
import { temporaryFolder } from "../../src/stack/folder";
import { answersOk } from "../../src/stack/program";
import { callGateway, listenAs, message, type Listener } from "../support/backend";
import { amqpUrl, redisUrl, uniqueExchange } from "../support/services";
import { nextEvent, until } from "../support/wait";

const read = (file: string) => parse(readFileSync(`deploy/${file}`, "utf8"));
const promtool = (...args: string[]) => execFileSync("promtool", args, { cwd: "deploy/prometheus", encoding: "utf8" });

const alerts = read("prometheus/alerts.yml").groups.flatMap(({ rules }) => rules);
const dashboardQueries: string[] = read("grafana/dashboard.json")
  .panels.flatMap(({ targets }) => targets)
  .map(({ expr }) => expr.replaceAll("$__rate_interval", "1m"));

test("promtool accepts the configuration, and each alert fires in its test and not before", () => {
  expect(promtool("check", "config", "prometheus.yml")).toContain(`SUCCESS: ${alerts.length} rules found`);
  expect(promtool("test", "rules", "alerts.test.yml")).toContain("SUCCESS");
  expect(read("prometheus/alerts.test.yml").tests.map(({ name }) => name)).toEqual(alerts.map(({ alert }) => alert));
});

describe("with a Prometheus that scrapes a stack", () => {
  const folder = temporaryFolder("prometheus");
  let stack: Stack;
  let client: Listener;
  let prometheus: Child;
  let prometheusUrl: string;

  async function api(path: string, query = {}): Promise<any> {
    const answer: any = await (await fetch(`${prometheusUrl}/api/v1/${path}?${new URLSearchParams(query)}`)).json();
    if (answer.status !== "success") throw new Error(answer.error);
    return answer.data;
  }

  beforeAll(async () => {
    const env = { AMQP_EXCHANGE: uniqueExchange() };
    stack = await startStack({ workers: 2, legacy: 0, amqpUrl: amqpUrl(), redisUrl: redisUrl(), env });
    const urlsByJob = {
      "warren-worker": stack.workers.map(({ adminUrl }) => adminUrl),
      "warren-gateway": [stack.gatewayUrl],
    };
    const config = read("prometheus/prometheus.yml");
    config.global = { scrape_interval: "1s", evaluation_interval: "1s" };
    config.rule_files = [resolve("deploy/prometheus/alerts.yml")];
    for (const job of config.scrape_configs)
      job.static_configs = [{ targets: urlsByJob[job.job_name].map((url) => new URL(url).host) }];
    writeFileSync(join(folder.path, "prometheus.yml"), stringify(config));

    const address = `127.0.0.1:${await freePort()}`;
    prometheusUrl = `http://${address}`;
    const args = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", `--web.listen-address=${address}`];
    prometheus = new Child({ name: "Prometheus", command: findBinary("prometheus"), args, cwd: folder.path });
    await prometheus.waitUntil(() => answersOk(`${prometheusUrl}/-/ready`));

    client = await listenAs(stack, "acme", { reconnectionDelay: 10 });
    await Promise.all([nextEvent(client.socket, "message"), callGateway(stack, "publish", message("acme", 0))]);
    await until(
      async () => (await api("query", { query: "count(up == 1) == 3" })).result.length,
      "three scraped targets",
    );
  });

  afterAll(async () => {
    client?.socket.close();
    await Promise.all([prometheus?.kill(), stack?.stop()]);
    folder.remove();
  });

  // A misspelt name would hide behind `or vector(0)` in the dashboard, and make an alert that never fires.
  test("every metric that a query or an alert names exists", async () => {
    const known = Object.keys(await api("metadata"));
    const queries = [...dashboardQueries, ...alerts.map(({ expr }) => expr)].join(" ");
    const named = queries.match(/\b(warren|nodejs|process)_\w+/g)!.map((name) => name.replace(/_bucket$/, ""));
    expect(named.filter((name) => !known.includes(name))).toEqual([]);
  });

  test("every query of the dashboard returns a number", async () => {
    let waiting = dashboardQueries;
    const hasNumber = async (query: string) =>
      (await api("query", { query })).result.some(({ value }) => Number.isFinite(Number(value[1])));

    await until(async () => {
      // Rates need traffic between two scrapes: some events, and a recovery.
      client.socket.io.engine.close();
      await nextEvent(client.socket, "connect");
      await Promise.all([nextEvent(client.socket, "message"), callGateway(stack, "publish", message("acme", 1))]);
      const answered = await Promise.all(waiting.map(hasNumber));
      waiting = waiting.filter((_, index) => !answered[index]);
      return waiting.length === 0;
    }).finally(() => expect(waiting).toEqual([]));
  });

  test("no alert is raised while all is well, and one is when a worker dies", async () => {
    const raised = async () => (await api("alerts")).alerts.map(({ labels }) => labels.alertname);
    // These two depend on how busy the machine is.
    const bySpeed = ["WarrenWorkerOverloaded", "WarrenDeliverySlow"];
    await until(async () => (await raised()).every((name) => bySpeed.includes(name)), "no alert");
    await stack.workers[0].kill();
    await until(async () => (await raised()).includes("WarrenProcessDown"));
    const { groups } = await api("rules");
    expect(groups[0].rules.map(({ health }) => health)).toEqual(alerts.map(() => "ok"));
  });
});
