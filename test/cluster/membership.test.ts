import { Membership } from "../../adapters/cluster/membership";
import { reportOf } from "../support/reports";

function build() {
  const membership = new Membership();
  const changes: string[] = [];
  membership.on("joined", ({ id }) => changes.push(`+${id}`));
  membership.on("left", (id) => changes.push(`-${id}`));
  const age = (intervals: number) => {
    for (let n = 0; n < intervals; n++) membership.age();
  };
  const shareMessage = (a: number, b: number) => membership.destinationOf(a) === membership.destinationOf(b);
  return { membership, changes, age, shareMessage };
}

test("a worker joins once, its latest report is kept, and a poll is no worker", () => {
  const { membership, changes } = build();
  const latest = reportOf("a", ["w:01"]);
  membership.hear(reportOf("a"));
  membership.hear(latest);
  membership.hear({ type: "poll" });
  expect([changes, membership.workers]).toEqual([["+a"], [latest.worker]]);
});

test("a worker without a queue leaves in the sixth interval after its last report, and may come back", () => {
  const { membership, changes, age } = build();
  membership.hear(reportOf("a"));
  membership.hear(reportOf("b"));
  age(5);
  membership.hear(reportOf("b"));
  expect(membership.suspects.map(({ id }) => id)).toEqual(["a"]);
  membership.foundGone("a");
  expect([changes, membership.suspects]).toEqual([["+a", "+b"], []]);
  age(1);
  expect(changes).toEqual(["+a", "+b", "-a"]);
  age(4);
  membership.hear(reportOf("a"));
  expect(changes).toEqual(["+a", "+b", "-a", "+a"]);
});

test("a worker is overdue from the third interval after its last report, long before it is taken for dead", () => {
  const { membership, age } = build();
  membership.hear(reportOf("a"));
  age(2);
  expect(membership.isOverdue("a")).toBe(false);
  age(1);
  expect([membership.isOverdue("a"), membership.workers.length]).toEqual([true, 1]);
});

test("a silent worker with a queue is not live from the sixth interval, but a member for 60", () => {
  const { membership, changes, age } = build();
  membership.hear(reportOf("a"));
  age(5);
  expect(membership.workers).toHaveLength(1);
  age(1);
  expect(membership.workers).toEqual([]);
  age(54);
  expect([changes, membership.members.length]).toEqual([["+a"], 1]);
  age(1);
  expect(changes).toEqual(["+a", "-a"]);
});

test("word of a missing queue is ignored for a worker that has reported since, and removes a dead one at once", () => {
  const { membership, changes, age } = build();
  membership.hear(reportOf("a"));
  membership.foundGone("a");
  age(10);
  expect(changes).toEqual(["+a"]);
  membership.foundGone("a");
  expect(changes).toEqual(["+a", "-a"]);
});

test("the busiest worker is taken from fresh reports only", () => {
  const { membership, age } = build();
  membership.hear({ ...reportOf("a"), busy: 0.9 });
  membership.hear({ ...reportOf("garbled"), busy: "very" as any });
  age(2);
  expect(membership.busiestWorker).toBe(0.9);
  membership.hear({ ...reportOf("b"), busy: 0.3 });
  age(1);
  expect(membership.busiestWorker).toBe(0.3);
});

test("a key is held by others unless the worker is its only holder", () => {
  const { membership } = build();
  membership.hear(reportOf("a", ["w:01", "w:02"]));
  membership.hear(reportOf("b", ["w:02", "w:03"]));
  expect([1, 2, 3, 4].map((key) => membership.isHeldByOtherThan("a", key))).toEqual([false, true, true, false]);
});

test("a goodbye removes its worker at once, and only once", () => {
  const { membership, changes } = build();
  membership.hear(reportOf("a"));
  for (const id of ["a", "a", "stranger"]) membership.hear({ type: "goodbye", id });
  expect([changes, membership.workers]).toEqual([["+a", "-a"], []]);
});

test("beyond 10,000 workers new ones are ignored, and known ones are still heard", () => {
  const { membership, age } = build();
  for (let n = 0; n <= 10_000; n++) membership.hear(reportOf(`${n}`));
  expect(membership.workers.length).toBe(10_000);
  membership.hear(reportOf("0", ["w:01"]));
  expect(membership.workers[0].keys).toEqual(["w:01"]);
  age(6);
  expect(membership.workers.length).toBe(0);
});

describe("destinationOf", () => {
  test("keys share a message when the same workers hold them, or none does", () => {
    const { membership, shareMessage } = build();
    membership.hear(reportOf("a", ["w:01", "w:02", "w:03", "no key"]));
    membership.hear(reportOf("b", ["w:03", "w:04"]));
    expect([shareMessage(1, 2), shareMessage(8, 9)]).toEqual([true, true]);
    expect(new Set([1, 3, 4, 8].map((key) => membership.destinationOf(key))).size).toBe(4);
  });

  test("it follows joins, changes of keys and departures, and with no worker known nothing is shared", () => {
    const { membership, shareMessage } = build();
    expect(shareMessage(1, 2)).toBe(false);
    membership.hear(reportOf("a", ["w:01", "w:02"]));
    expect(shareMessage(1, 2)).toBe(true);
    membership.hear(reportOf("a", ["w:01", "w:03"]));
    expect([shareMessage(1, 2), shareMessage(1, 3)]).toEqual([false, true]);
    membership.hear({ type: "goodbye", id: "a" });
    expect(shareMessage(1, 3)).toBe(false);
  });
});
