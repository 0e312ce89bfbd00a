import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { name, version } from "../package.json";
import { testInstalledPackage } from "./support/consumer";

describe("installed from npm pack", () => {
  testInstalledPackage((folder) => {
    // `prepare` would run `tsc`, which writes to the dist/ that other tests are using.
    execFileSync("npm", ["pack", "--ignore-scripts", "--pack-destination", folder], { stdio: "pipe" });
    return join(folder, `${name}-${version}.tgz`);
  });
});
