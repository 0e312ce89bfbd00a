import { EvictingPool } from "../../adapters/base/evicting-pool";
import { WaitingBudget } from "../../adapters/base/waiting-budget";

const KIB = 1024;

describe("a waiting budget", () => {
  const fill = (budget, owner, bytes: number) => {
    const releases: (() => void)[] = [];
    for (let release; (release = budget.hold(owner, bytes));) releases.push(release);
    return releases;
  };

  test("gives one owner half, the next half of the rest, and all of it again once they let go", () => {
    const refused = jest.fn();
    const budget = new WaitingBudget(1024 * KIB, refused);
    const [first, second] = [fill(budget, {}, 16 * KIB), fill(budget, {}, 16 * KIB)];
    expect([first.length, second.length, refused.mock.calls.length]).toEqual([32, 16, 2]);
    for (const release of [...first, ...second]) release();
    expect(fill(budget, {}, 16 * KIB)).toHaveLength(32);
  });

  test("lets everyone hold a little when nothing is free", () => {
    const budget = new WaitingBudget(0, () => undefined);
    expect(fill(budget, {}, KIB)).toHaveLength(32);
  });

  test("takes back what a failed task held, and does not start one that it refuses", async () => {
    const [budget, owner, task] = [new WaitingBudget(1024 * KIB, () => undefined), {}, jest.fn()];
    await expect(budget.during(owner, 512 * KIB, () => Promise.reject(new Error("no")))).rejects.toThrow("no");
    expect(await budget.during(owner, 512 * KIB, async () => "done")).toBe("done");
    await expect(budget.during(owner, 513 * KIB, task)).rejects.toMatchObject({ code: "RATE_LIMITED" });
    expect(task).not.toHaveBeenCalled();
  });
});

describe("an evicting pool", () => {
  test("evicts the largest holders, and not the one that took it past its bound", () => {
    const evicted: string[] = [];
    const pool = new EvictingPool<string>(100, (holder) => evicted.push(holder));
    for (const [holder, bytes] of Object.entries({ a: 20, b: 25, c: 19, d: 18, e: 18 })) pool.add(holder, bytes);
    expect(evicted).toEqual([]);
    pool.add("f", 5);
    expect(evicted).toEqual(["b", "a"]);
  });

  test("evicts nobody for what has been freed meanwhile", () => {
    const evict = jest.fn();
    const pool = new EvictingPool<string>(100, evict);
    pool.add("released", 90);
    pool.release("released");
    pool.add("new", 50);
    expect(evict).not.toHaveBeenCalled();
  });
});
