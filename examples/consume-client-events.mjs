// Prints what clients send to workers that have INBOUND_EVENTS set: node consume-client-events.mjs
import { connect } from "amqplib";

const exchange = `${process.env.AMQP_EXCHANGE ?? "warren"}.inbound`;
const connection = await connect(process.env.AMQP_URL);
const channel = await connection.createChannel();

await channel.assertExchange(exchange, "topic", { durable: true });
// A durable queue keeps events while this program is away, and its copies share the work.
// Its type is named: by the vhost's default it could be a quorum queue, which drops an event after 21 deliveries.
const queue = `${exchange}.example`;
const options = { durable: true, maxLength: 100_000, arguments: { "x-queue-type": "classic" } };
// A queue that exists is taken as it is. The broker closes the channel that asks for one that does not.
const asking = (await connection.createChannel()).on("error", () => {});
await asking.checkQueue(queue).catch(() => channel.assertQueue(queue, options));
await channel.bindQueue(queue, exchange, "#"); // Or one event's name.
await channel.prefetch(100);
await channel.consume(queue, (message) => {
  const { tenant, user, event, data } = JSON.parse(message.content);
  console.log(`${user} of ${tenant} sent ${event}: ${JSON.stringify(data)}`);
  channel.ack(message);
});
console.log("Listening");
