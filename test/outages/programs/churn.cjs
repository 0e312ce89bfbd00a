// Cycles rooms through one worker, and prints what it holds before and after.
const { createHook } = require("node:async_hooks");
const { once } = require("node:events");
const { createServer } = require("node:http");
const { setTimeout: sleep } = require("node:timers/promises");
const { Server } = require("socket.io");
const { io: connect } = require("socket.io-client");
const { createAdapter } = require("../../../dist/adapters");

const { rooms: ROOMS, ...options } = JSON.parse(process.argv[2]);
const ROOMS_PER_CLIENT = 25;
const CLIENTS_AT_ONCE = 10;
/** Each heartbeat starts a timer of a second, to acknowledge it. Only timers that outlast this are counted. */
const PASSING_TIMER_MS = 1500;

// Node's own list leaves out timers that do not hold the process.
const timers = new Set();
createHook({
  init: (id, type) => type === "Timeout" && timers.add(id),
  destroy: (id) => timers.delete(id),
}).enable();

const adapter = createAdapter(options);
const http = createServer();
const io = new Server(http, { adapter });
let named = 0;
let leftInMidJoin = 0;

io.on("connection", async (socket) => {
  // Long names make a room that is never forgotten show in the heap.
  const rooms = Array.from({ length: ROOMS_PER_CLIENT }, () => `tenant-${++named}/`.padEnd(400, "x"));
  const leavesEarly = (named / ROOMS_PER_CLIENT) % 3 === 0;
  let joined = false;
  const joining = socket.join(rooms).then(() => (joined = true));
  if (leavesEarly) {
    await new Promise(setImmediate);
    if (!joined) leftInMidJoin++;
  } else {
    await joining;
  }
  socket.disconnect(true);
});

async function cycle(rooms) {
  const url = `http://127.0.0.1:${http.address().port}`;
  const visit = async () => {
    const client = connect(url, { transports: ["websocket"], forceNew: true, reconnection: false });
    await new Promise((resolve) => client.once("disconnect", resolve));
  };
  for (const end = named + rooms; named < end;) await Promise.all(Array.from({ length: CLIENTS_AT_ONCE }, visit));
  while (adapter.report().keys.length > 0 || io.engine.clientsCount > 0) await sleep(10);

  const earlier = [...timers];
  await sleep(PASSING_TIMER_MS);
  global.gc();
  return {
    timers: earlier.filter((id) => timers.has(id)).length,
    heapBytes: process.memoryUsage().heapUsed,
    rooms: io.of("/").adapter.rooms.size,
  };
}

(async () => {
  await Promise.all([adapter.ready(), once(http.listen(0, "127.0.0.1"), "listening")]);
  const before = await cycle(ROOMS / 4);
  const after = await cycle(ROOMS);
  console.log(JSON.stringify({ before, after, leftInMidJoin }));
  await io.close();
})();
