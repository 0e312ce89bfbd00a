import fc from "fast-check";
import { range, useCluster } from "../support/cluster";
import { relayTo } from "../support/outages";
import { redisUrl } from "../support/services";
import { SlowLinks } from "../support/slow-links";
import { Model, type Connection } from "./model";

const cluster = useCluster();
/** For a longer search: MODEL_SEEDS=200 npx jest test/interest/model */
const SEEDS = range(Number(process.env.MODEL_SEEDS ?? 3), Number(process.env.MODEL_FIRST_SEED ?? 1));

function randomFrom(seed: number): () => number {
  const values = fc.sample(fc.noBias(fc.nat(999_999)), { seed, numRuns: 20_011 });
  let next = 0;
  return () => values[next++ % values.length] / 1e6;
}

async function run(model: Model, rounds: number): Promise<void> {
  await model.start(3);
  for (let round = 0; round < rounds; round++) await model.round();
  expect(model.tally.owed).toBeGreaterThan(rounds * 20);
  expect(model.tally.requests).toBeGreaterThan(rounds);
}

function inMemory(random: () => number, options = {}): () => Promise<Connection> {
  const links = new SlowLinks();
  return async () => {
    const link = links.link(random() < 0.5 ? 0 : (random() - 0.5) * 1e7);
    return {
      options: { bus: link.bus, ...options },
      setLatency: (ms) => (link.latencyMs = ms),
      loseChanges: (decide) => (link.losesChange = decide),
    };
  };
}

test.each(SEEDS)("each socket gets what one plain server would give it, once and in order (seed %i)", (seed) => {
  const random = randomFrom(seed);
  return run(new Model(cluster(), random, inMemory(random)), 20);
});

test.each(SEEDS)("the same with replay on (seed %i)", (seed) => {
  const random = randomFrom(seed);
  return run(new Model(cluster(), random, inMemory(random, { redisUrl: redisUrl() }), false), 12);
});

test("the same on RabbitMQ", () => {
  const connect = async (): Promise<Connection> => {
    const relay = await relayTo(cluster());
    return { options: { url: relay.url }, setLatency: (ms) => relay.setLatency(ms) };
  };
  return run(new Model(cluster(), randomFrom(SEEDS[0]), connect), 10);
});
