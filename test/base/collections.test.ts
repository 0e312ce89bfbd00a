import { extended, markUsed } from "../../adapters/base/collections";

test("markUsed lets go of an idle key, never of an older one that is in use", () => {
  const map = new Map<string, number>();
  const released: string[] = [];
  for (let i = 0; i < 12; i++) {
    for (const key of ["busy", `once-${i}`]) {
      const stale = markUsed(map, key, i, 10);
      if (stale && map.delete(stale)) released.push(stale);
    }
  }
  expect(released).toEqual(["once-0", "once-1", "once-2"]);
  expect(map.size).toBe(10);
});

test("extended makes a copy in which the later fields win", () => {
  const base = Object.freeze({ kept: 1, replaced: 2, cleared: 3 });
  expect(extended(base, { replaced: "two", cleared: undefined, added: 4 })).toStrictEqual({
    kept: 1,
    replaced: "two",
    cleared: undefined,
    added: 4,
  });
});
