import { existsSync } from "node:fs";
import { dirname, join } from "node:path";

/** The folder of Warren's package.json, whether this code runs from dist/ or, in tests, from its source. */
export const PACKAGE_ROOT = nearestPackage(__dirname);
export const WARREN_COMMAND = join(PACKAGE_ROOT, "dist/src/cli/main.js");

function nearestPackage(folder: string): string {
  const found = existsSync(join(folder, "package.json")) || dirname(folder) === folder;
  return found ? folder : nearestPackage(dirname(folder));
}
