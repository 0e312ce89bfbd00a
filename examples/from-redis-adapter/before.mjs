// The application on the Redis adapter: REDIS_URL=redis://127.0.0.1 PORT=3000 node before.mjs
import { createAdapter } from "@socket.io/redis-adapter";
import { Redis } from "ioredis";
import { createServer } from "node:http";
import { Server } from "socket.io";
import { serveChat } from "./chat.mjs";

const redis = new Redis(process.env.REDIS_URL);
const adapter = createAdapter(redis, redis.duplicate());

const httpServer = createServer();
const io = new Server(httpServer, { adapter });
serveChat(io);
httpServer.listen(process.env.PORT, "127.0.0.1", () => console.log("Listening"));
