import { createRevocations } from "../../adapters";
import { openRedis } from "../support/gateway";
import { redisUrl, uniqueExchange } from "../support/services";
import { until } from "../support/wait";
import { afterTest } from "../support/worker";

test("a revocation that is copied in by hand reaches a process that is already running", async () => {
  const exchange = uniqueExchange();
  const worker = createRevocations({ redisUrl: redisUrl(), exchange });
  afterTest(() => worker.close());
  await worker.ready();
  await openRedis().set(`${exchange}:v1:revocations:["acme","ann"]`, Date.now(), "EX", 600);
  await until(() => worker.isRevoked({ tenant: "acme", sub: "ann" }), "the next scan", 100_000);
});
