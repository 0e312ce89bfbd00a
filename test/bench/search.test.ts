import { coldStart, searchRate, warmStart } from "../../bench/harness/search";

async function search(start: ReturnType<typeof coldStart>, limit: number) {
  let attempts = 0;
  const { rate } = await searchRate(start, async (rate) => (attempts++, { rate, held: rate <= limit }));
  return { rate, attempts };
}

test.each([700, 9999, 10_000, 47_000, 400_000])("finds a limit of %d to within 8%%, from anywhere", async (limit) => {
  for (const start of [coldStart(10_000), warmStart(10_000)]) {
    const { rate } = await search(start, limit);
    expect(rate).toBeLessThanOrEqual(limit);
    expect(rate * 1.08).toBeGreaterThan(limit);
  }
});

test("confirms an earlier answer in two steps", async () => {
  expect(await search(warmStart(30_000), 31_000)).toEqual({ rate: 30_000, attempts: 2 });
});

test("fails when no rate holds", async () => {
  await expect(search(coldStart(1000), 0)).rejects.toThrow("No rate down to 50 events/s was held");
});
