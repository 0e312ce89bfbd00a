import { setImmediate as nextTurn } from "node:timers/promises";
import { Deferred, WatchedPromise } from "../../adapters/base/promises";
import { collectGarbage } from "../support/garbage";

test("a watched promise tells of its first listener only, and rejects as its source does", async () => {
  const [source, listened] = [new Deferred(), jest.fn()];
  const watched = WatchedPromise.of(source.promise, listened);
  await nextTurn();
  expect(listened).not.toHaveBeenCalled();
  const both = Promise.all([watched, watched]);
  await nextTurn();
  source.reject(new Error("refused"));
  await expect(both).rejects.toThrow("refused");
  expect(listened).toHaveBeenCalledTimes(1);
});

test("a watched promise that has settled unheard lets go of its callback", async () => {
  const callback = new WeakRef(() => undefined);
  const kept = WatchedPromise.of(Promise.resolve("sent"), callback.deref());
  await nextTurn();
  collectGarbage();
  expect(callback.deref()).toBeUndefined();
  expect(await kept).toBe("sent");
});
