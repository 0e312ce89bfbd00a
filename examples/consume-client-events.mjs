// Prints what clients send to workers that have INBOUND_EVENTS set: node consume-client-events.mjs
import { connect } from "amqplib";

const exchange = `${process.env.AMQP_EXCHANGE ?? "warren"}.inbound`;
const connection = await connect(process.env.AMQP_URL);
const channel = await connection.createChannel();

await channel.assertExchange(exchange, "topic", { durable: true });
// A durable queue keeps events while this program is away, and its copies share the work.
const { queue } = await channel.assertQueue(`${exchange}.example`, { durable: true, maxLength: 100_000 });
await channel.bindQueue(queue, exchange, "#"); // Or one event's name.
await channel.prefetch(100);
await channel.consume(queue, (message) => {
  const { tenant, user, event, data } = JSON.parse(message.content);
  console.log(`${user} of ${tenant} sent ${event}: ${JSON.stringify(data)}`);
  channel.ack(message);
});
console.log("Listening");
