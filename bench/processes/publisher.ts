// A backend that sends stamped events on a schedule.
import type { Sender, Wiring } from "../contenders/backend";
import { loadBackend } from "../contenders/catalog";
import { chatMessage, priceFeed } from "../load/payloads";
import { audiencePicker, type Audience } from "../load/population";
import { follow, type Schedule } from "../load/schedule";
import { writeStamp } from "../load/stamp";
import { profiler } from "./profiler";
import { answerCalls } from "./rpc";

/** Objects for the contender to serialise, or JSON text that is serialised already. */
export type Content = { kind: "objects"; bytes: number } | { kind: "json"; bytes: number; large: Occasional };

interface Occasional {
  bytes: number;
  every: number;
}

export interface Sent {
  events: number;
  /** How many arrivals at sockets those events should cause. */
  deliveries: number;
}

let sender: Sender;
let source: number;
let sequences: number[];
let pick: () => Audience;
let send: (room: string, stamp: string, index: number) => void;
let sent: Sent;
let halt = new AbortController();

function sending(content: Content): typeof send {
  if (content.kind === "objects") {
    const payload = chatMessage(content.bytes);
    return (room, stamp) => sender.emit(room, payload(stamp));
  }
  const [usual, large] = [priceFeed(content.bytes), priceFeed(content.large.bytes)];
  return (room, stamp, index) => {
    const payload = (index + 1) % content.large.every === 0 ? large : usual;
    if (sender.emitJson) sender.emitJson(room, payload(stamp));
    else sender.emit(room, JSON.parse(payload(stamp)) as object);
  };
}

const api = {
  ...profiler,

  async open(wiring: Wiring, index: number): Promise<void> {
    sender = await (await loadBackend(wiring.contender)).publish(wiring);
    source = index;
    sequences = [];
  },

  close: () => sender.close(),

  /** Apart from `publish`, so that reading thousands of audiences is not billed to the contender. */
  prepare(audiences: Audience[], content: Content): void {
    pick = audiencePicker(audiences, source + 1);
    send = sending(content);
    halt = new AbortController();
    for (const { id } of audiences) sequences[id] ??= 0;
  },

  async publish(schedule: Schedule, flushEvery = Infinity): Promise<Sent> {
    sent = { events: 0, deliveries: 0 };
    await follow(schedule, halt.signal, (dueUs) => {
      const { id, room, members } = pick();
      send(room, writeStamp(id, source, sequences[id]!++, dueUs), sent.events++);
      sent.deliveries += members;
      if (sent.events % flushEvery === 0) void sender.flushed();
    });
    await sender.flushed();
    return sent;
  },

  /** How many events the running `publish` has sent. */
  published: () => sent.events,

  /** Ends `publish` early. */
  halt: () => halt.abort(),
};

export type PublisherApi = typeof api;

answerCalls(api);
