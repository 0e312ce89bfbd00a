// The application on Warren: AMQP_URL=amqp://127.0.0.1 PORT=3000 node after.mjs
import { createServer } from "node:http";
import { Server } from "socket.io";
import { createAdapter } from "socket.io-warren";
import { serveChat } from "./chat.mjs";

const adapter = createAdapter({ url: process.env.AMQP_URL, exchange: process.env.AMQP_EXCHANGE });

const httpServer = createServer();
const io = new Server(httpServer, { adapter });
serveChat(io);
await adapter.ready();
httpServer.listen(process.env.PORT, "127.0.0.1", () => console.log("Listening"));
