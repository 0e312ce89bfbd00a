import { useCluster } from "../support/cluster";
import { moveThereAndBack } from "../support/rolling-move";

const cluster = useCluster();

// test/chaos/rolling-move.test.ts does this for longer, and from each of the Redis adapters.
test("three workers move from the Redis adapter and back under traffic, and nothing is lost or repeated", async () => {
  const result = await moveThereAndBack(cluster(), "classic", { clients: 6, rounds: 2 });
  expect(result).toMatchObject({ faults: [], replacements: 18 });
  expect(result.events).toBeGreaterThan(500);
  expect(result.backendEvents).toBeGreaterThan(50);
});
