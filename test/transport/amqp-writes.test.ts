import { connect } from "amqplib";
import { gatherWrites } from "../../adapters/transport/amqp/internals";
import { range } from "../support/cluster";
import { amqpUrl } from "../support/services";
import { until } from "../support/wait";
import { afterTest } from "../support/worker";

test("the messages of one tick reach the broker in one write, whole and in order", async () => {
  const model = await connect(amqpUrl());
  afterTest(() => model.close());
  gatherWrites(model);
  const channel = await model.createConfirmChannel();
  const { queue } = await channel.assertQueue("", { exclusive: true });
  const received: number[] = [];
  await channel.consume(queue, (message) => received.push(Number(message!.content)), { noAck: true });

  const { stream } = model.connection as any;
  const writes = [jest.spyOn(stream, "_write"), jest.spyOn(stream, "_writev")];
  for (const n of range(20)) channel.sendToQueue(queue, Buffer.from(String(n)));
  await until(() => received.length === 20);
  expect(received).toEqual(range(20));
  expect(writes.flatMap(({ mock }) => mock.calls)).toHaveLength(1);
});
