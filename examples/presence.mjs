// An application that tells a client who is in its room: AMQP_URL=... REDIS_URL=... PORT=3000 node presence.mjs
import { createServer } from "node:http";
import { Server } from "socket.io";
import { attachPresence, createAdapter } from "socket.io-warren";

const { AMQP_URL: url, AMQP_EXCHANGE: exchange, REDIS_URL: redisUrl } = process.env;
const httpServer = createServer();
const io = new Server(httpServer, { adapter: createAdapter({ url, exchange }) });

// A real application takes the user from its own authentication.
const presence = attachPresence(io, { redisUrl, exchange, userOf: (socket) => socket.handshake.auth.name });

io.on("connection", (socket) => {
  socket.on("enter", async (room, ack) => {
    if (typeof room !== "string" || typeof ack !== "function") return;
    await socket.join(room);
    try {
      const { sockets, users } = await presence.count(room);
      const firstPage = await presence.users(room, { limit: 50 });
      ack({ sockets, users, names: firstPage.users });
    } catch (error) {
      ack({ error: error.code });
    }
  });
});
httpServer.listen(process.env.PORT, "127.0.0.1", () => console.log("Listening"));
