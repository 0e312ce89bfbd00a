import { execFileSync } from "node:child_process";
import { Router, tenantBeforeSlash } from "../../adapters/routing/router";
import { EVERYONE, nameOfKey } from "../../adapters/routing/keys";
import { affinityPath, routingKey } from "../../adapters/routing/routing-key";
import { range } from "../support/cluster";

const vectors = require("./routing-keys.json"); // eslint-disable-line @typescript-eslint/no-require-imports

describe("routingKey", () => {
  test.each<any>(vectors)("gives $key for $tenant", ({ tenant, key, fingerprint64 }) => {
    expect(routingKey(tenant)).toBe(key);
    expect(routingKey(tenant, { type: "s", length: 16 })).toBe(`s:${fingerprint64}`);
    expect(affinityPath(tenant)).toBe(`/w/${key.slice(2)}/socket.io/`);
  });

  test("reaches all 256 keys", () => {
    expect(new Set(range(5000).map((n) => routingKey(`tenant-${n}`))).size).toBe(256);
  });

  test.each([
    ["", "an empty string"],
    [undefined, "undefined"],
    [null, "null"],
    [42, "number"],
  ])("refuses the tenant %p", (tenant: any, got) => {
    for (const call of [routingKey, affinityPath]) {
      expect(() => call(tenant)).toThrow(new TypeError(`Expected the tenant to be a non-empty string, got ${got}`));
    }
  });

  test.each([0, 17, 1.5])("refuses the length %p", (length) => {
    expect(() => routingKey("acme", { length })).toThrow(RangeError);
  });

  test("loads farmhash and no other dependency", () => {
    const script = 'require("socket.io-warren/routing-key"); console.log(Object.keys(require.cache).join())';
    const loaded = execFileSync(process.execPath, ["-e", script]).toString();
    expect(loaded).toContain("farmhash");
    expect(loaded).not.toMatch(/amqplib|ioredis|prom-client|socket\.io-parser/);
  });
});

describe("Router", () => {
  const keys = (router: Router, rooms: string[], tenant?: string) => router.keysToSend(rooms, tenant).map(nameOfKey);

  test("sends a room on its tenant's key, and on the empty key when it has no tenant", () => {
    const router = new Router(tenantBeforeSlash, false);
    expect(keys(router, ["acme/a/b", "acme", "tenant-42"])).toEqual(["w:04", "w:05"]);
    expect(keys(router, ["orders:7"], "acme")).toEqual(["w:04"]);
    expect(keys(router, ["acme", "/no-tenant"])).toEqual([""]);
    expect(new Router(() => null, false).keyToBind("acme")).toBe(EVERYONE);
    expect(keys(new Router((room) => JSON.parse(room).tenant, false), ["not JSON"])).toEqual([""]);
    expect(keys(router, [JSON.parse('{"toString":1}')])).toEqual([""]);
  });

  test("sends everything on the empty key when it broadcasts, and binds all the same", () => {
    const router = new Router(tenantBeforeSlash, true);
    expect(keys(router, ["acme"])).toEqual([""]);
    expect(nameOfKey(router.keyToBind("acme"))).toBe("w:04");
  });

  test("widens a room for a few seconds, however many others follow", () => {
    jest.useFakeTimers();
    try {
      const router = new Router(tenantBeforeSlash, false);
      router.widen(["acme"]);
      expect([keys(router, ["acme"]), keys(router, ["tenant-42"])]).toEqual([[""], ["w:05"]]);
      router.widen(range(20_000).map(String));
      expect(keys(router, ["acme"])).toEqual([""]);
      jest.advanceTimersByTime(5001);
      expect(keys(router, ["acme"])).toEqual(["w:04"]);
    } finally {
      jest.useRealTimers();
    }
  });
});
