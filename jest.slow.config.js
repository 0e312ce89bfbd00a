/** @type {import("jest").Config} */
module.exports = {
  ...require("./jest.config"),
  testMatch: ["**/*.slow.test.ts"],
  testPathIgnorePatterns: [],
};
