import { pathToFileURL } from "node:url";
import { testInstalledPackage } from "../support/consumer";

// npm clones the last commit, installs its development packages and builds it.
describe("installed from a git URL", () => {
  testInstalledPackage(() => `git+${pathToFileURL(process.cwd()).href}`);
});
