const { availableParallelism } = require("node:os");

const MAX_WORKERS = 4;

/** @type {import("jest").Config} */
module.exports = {
  roots: ["<rootDir>/test"],
  testMatch: ["**/*.test.ts"],
  testPathIgnorePatterns: ["<rootDir>/test/chaos/", "\\.slow\\.test\\.ts$"],
  // Transpile only: `tsc` checks the source, and tests are free to pass what the types forbid.
  transform: {
    "\\.ts$|/node_modules/jose/.*\\.js$": [
      "ts-jest",
      {
        diagnostics: false,
        tsconfig: { isolatedModules: true, allowJs: true, module: "commonjs", target: "es2023", sourceMap: true },
      },
    ],
  },
  // jose is an ES module, which Node can require and Jest cannot.
  transformIgnorePatterns: ["/node_modules/(?!jose/)"],
  // Despite its name, the first is the default reporter without the files that pass.
  reporters: ["agent", "summary"],
  setupFiles: ["<rootDir>/test/support/quiet-warnings.ts"],
  globalSetup: "<rootDir>/test/support/global-setup.ts",
  globalTeardown: "<rootDir>/test/support/global-teardown.ts",
  // Tests mostly wait for real services, so there is room for one more than the cores.
  maxWorkers: Math.min(availableParallelism() + 1, MAX_WORKERS),
  testTimeout: 120_000,
  // The Redis adapters that the migration tests use leave the timers of their requests running.
  workerGracefulExitTimeout: 15_000,
};
