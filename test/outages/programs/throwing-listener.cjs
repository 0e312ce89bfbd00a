// An application that survives its own uncaught exceptions, and has a status listener that throws.
const { createPublisher } = require("../../../dist/adapters");

const print = (value) => console.log(JSON.stringify(value));
process.on("uncaughtException", ({ message }) => print({ uncaught: message }));

createPublisher(JSON.parse(process.argv[2])).on("status", ({ state }) => {
  throw new Error(state);
});
