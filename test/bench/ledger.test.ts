import { Account, Ledger } from "../../bench/load/ledger";

const CLEAN = { lost: 0, repeated: 0, misrouted: 0, outOfOrder: 0 };
const stamp = (sequence: number, rest = {}) => ({ audience: 7, source: 0, sequence, dueUs: 0, ...rest });

test.each([
  ["nothing wrong", [stamp(0), stamp(1), stamp(2)], {}],
  ["two sources in any mix", [stamp(0), stamp(0, { source: 1 }), stamp(1)], {}],
  ["a hole", [stamp(0), stamp(2)], { lost: 1 }],
  ["a missing tail", [stamp(0)], { lost: 2 }],
  ["a repeat, which does not make up for a loss", [stamp(0), stamp(1), stamp(1)], { repeated: 1, lost: 1 }],
  ["a late event, and a repeat of it", [stamp(0), stamp(2), stamp(1), stamp(1)], { outOfOrder: 1, repeated: 1 }],
  ["another audience's event", [stamp(0), stamp(1), stamp(2, { audience: 8 })], { misrouted: 1, lost: 1 }],
])("finds %s", async (_name, stamps, faults) => {
  const [ledger, account] = [new Ledger(), new Account(7)];
  for (const each of stamps) ledger.record(account, each, 1000);

  expect(await ledger.tally(3, 0)).toMatchObject({ ...CLEAN, ...faults });
});

test("catches a repeat of an event of an earlier step", async () => {
  const [ledger, account] = [new Ledger(), new Account(7)];
  ledger.record(account, stamp(0), 1000);
  await ledger.tally(1, 0);
  ledger.record(account, stamp(0), 2000);

  expect(await ledger.tally(0, 0)).toMatchObject({ ...CLEAN, delivered: 0, repeated: 1 });
});

test("counts latency from when an event was due", async () => {
  const [ledger, account] = [new Ledger(), new Account(7)];
  for (let n = 0; n < 100; n++) ledger.record(account, stamp(n, { dueUs: 5000 }), 5000 + (n + 1) * 2000);

  expect(ledger.late).toBe(50);
  const { p50Ms, p99Ms } = await ledger.tally(100, 0);
  expect([Math.round(p50Ms), Math.round(p99Ms)]).toEqual([100, 198]);
});
