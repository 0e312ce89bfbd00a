// Emits from a process that holds no sockets: AMQP_URL=... REDIS_URL=... node publisher.mjs
import { createPublisher } from "socket.io-warren";

const { AMQP_URL: url, AMQP_EXCHANGE: exchange, REDIS_URL: redisUrl } = process.env;

const publisher = createPublisher({ url, exchange, redisUrl });
await publisher.to("acme/news").emit("message", { text: "hi" }); // resolves when the broker confirms

await publisher.to("acme/news").emitJson("message", '{"text":"already serialised"}');

for (let n = 1; n <= 10_000; n++) {
  publisher.to("acme/news").emit("tick", n);
  if (n % 1000 === 0) await publisher.flushed();
}
await publisher.close();
