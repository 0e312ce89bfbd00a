import { execFileSync } from "node:child_process";
import { join } from "node:path";

test("a fresh process reads the machine's clock with no offset of its own", () => {
  const script = `
    const { nowUs } = require(process.argv[1]);
    const machineUs = () => Number(process.hrtime.bigint() / 1000n);
    const readings = Array.from({ length: 100 }, () => [machineUs(), nowUs()]).flat();
    console.log(JSON.stringify(readings));`;
  const clock = join(__dirname, "../../dist/bench/load/clock.js");
  const readings: number[] = JSON.parse(execFileSync(process.execPath, ["-e", script, clock], { encoding: "utf8" }));

  expect(readings).toEqual(readings.toSorted((a, b) => a - b));
});
