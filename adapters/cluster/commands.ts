import { EventEmitter } from "node:events";
import type { Socket } from "socket.io";
import { PacketType, type Packet } from "socket.io-parser";
import { eachDespiteErrors, malformed } from "../base/errors";
import type { GapReporter } from "../delivery/gap-reporter";
import { forgetAck } from "../delivery/internals";
import type { LocalNamespace } from "../delivery/local-namespace";
import { announceSubscription } from "../delivery/subscriptions";
import { decodeCommand, type Command } from "../protocol/command";
import { decodePayload } from "../protocol/payload";
import type { WireRecord } from "../protocol/record";
import type { LocalInterest } from "./interest/local-interest";
import type { Requests } from "./requests";

export interface CommandParts {
  cell: string;
  namespaces: ReadonlyMap<string, LocalNamespace>;
  producer: { sendTo(worker: string, command: Command): boolean };
  requests: Pick<Requests, "handleAnswer" | "handleAck">;
  gaps: GapReporter;
  interest: Pick<LocalInterest, "roomsUnder" | "isWatched">;
  /** The socket's session has been resumed on another worker. */
  takenOver(socket: Socket, generation: number): void;
}

/** How a worker replies to one request: with any number of items, and with one answer. */
interface Reply {
  ack(value: unknown): boolean;
  answer(value?: [unknown]): void;
}

/** Keeps each part of an answer to `fetchSockets` a small message. */
const SOCKETS_PER_MESSAGE = 200;
const ROOMS_PER_MESSAGE = 2000;

/** Carries out another process's command on this worker's sockets. */
export function handleCommand(parts: CommandParts, record: WireRecord, sender: string): void {
  const command = decodeCommand(record);
  const local = parts.namespaces.get(record.namespace);
  const sockets = (): readonly Socket[] => local?.recipients(record) ?? [];
  const request = "request" in command ? command.request : undefined;
  const reply: Reply = {
    ack: (value) => parts.producer.sendTo(sender, { type: "ack", id: request!.id, value }),
    answer: (value) => parts.producer.sendTo(sender, { type: "answer", id: request!.id, value }),
  };
  if (request && request.cell !== parts.cell) return;
  if (request && !local) return reply.answer();

  switch (command.type) {
    case "join":
    case "leave":
      return eachDespiteErrors(sockets(), (socket) => changeRooms(socket, command));
    case "disconnect":
      return eachDespiteErrors(sockets(), (socket) => socket.disconnect(command.close));
    case "takeover":
      return eachDespiteErrors(sockets(), (socket) => parts.takenOver(socket, command.generation));
    case "serverEmit": {
      // The requester takes the first answer from each worker and ignores any other.
      const args = request ? [...command.data, (value: unknown) => reply.answer([value])] : command.data;
      // A namespace's own `emit` would send to its clients.
      return void (local && EventEmitter.prototype.emit.apply(local.nsp, args as [string]));
    }
    case "fetch":
      // A list has no order to keep, so it leaves out nobody.
      return describeSockets(local!.recipients({ ...record, only: undefined }), reply);
    case "listRooms":
      return listRooms([...local!.nsp.adapter.rooms.keys()], reply);
    case "barrier":
      return reply.answer();
    case "emitWithAck":
      return emitWithAck(local!, record, command, reply);
    case "answer":
      return parts.requests.handleAnswer(sender, command.id, command.value);
    case "ack":
      return parts.requests.handleAck(sender, command.id, command.value);
    case "gap":
      return command.scoped ? parts.gaps.to("sender-overflow", record) : parts.gaps.toAll("sender-overflow");
    case "missed":
      return reportMissed(parts, command);
    default:
      throw malformed("a command has no known type");
  }
}

function changeRooms(
  socket: Socket,
  { type, rooms, subscription }: Extract<Command, { type: "join" | "leave" }>,
): void {
  if (type === "join") void socket.join(rooms);
  else for (const room of rooms) void socket.leave(room);
  if (subscription) for (const room of rooms) announceSubscription(socket, type, room);
}

function reportMissed(
  { interest, gaps }: CommandParts,
  { topics, logged }: Extract<Command, { type: "missed" }>,
): void {
  const lost = logged ? topics.filter((topic) => !interest.isWatched(topic)) : topics;
  if (lost.length === 0) return;
  const rooms = interest.roomsUnder(new Set(lost));
  if (rooms) gaps.toRooms("late-join", rooms);
  else gaps.toAll("late-join");
}

function describeSockets(sockets: readonly Socket[], reply: Reply): void {
  for (let from = 0; from < sockets.length; from += SOCKETS_PER_MESSAGE) {
    const some = sockets.slice(from, from + SOCKETS_PER_MESSAGE).map((socket) => ({
      id: socket.id,
      // Session middleware leaves its store there, which is circular.
      handshake: { ...socket.handshake, sessionStore: undefined },
      rooms: [...socket.rooms],
      data: socket.data as unknown,
    }));
    // Without the answer the call times out, which is better than a list that quietly lacks sockets.
    if (!reply.ack(some)) return;
  }
  reply.answer();
}

function listRooms(rooms: readonly string[], reply: Reply): void {
  for (let from = 0; from < rooms.length; from += ROOMS_PER_MESSAGE) {
    if (!reply.ack(rooms.slice(from, from + ROOMS_PER_MESSAGE))) return;
  }
  reply.answer();
}

function emitWithAck(
  local: LocalNamespace,
  record: WireRecord,
  { payload, timeoutMs }: Extract<Command, { type: "emitWithAck" }>,
  reply: Reply,
): void {
  const sockets = local.recipients(record);
  if (sockets.length === 0) return reply.answer();
  const data = decodePayload(payload, local.encoder.parser);
  const packet: Packet = { type: PacketType.EVENT, nsp: record.namespace, data };
  local.deliverWithAck(
    packet,
    { rooms: new Set(record.only ? sockets.map(({ id }) => id) : record.rooms), except: new Set(record.except) },
    (clients) => reply.answer([clients]),
    (value: unknown) => reply.ack(value),
  );
  // Socket.IO forgets the callbacks of clients that never answer only on the server that asked.
  const { id } = packet;
  setTimeout(() => sockets.forEach((socket) => forgetAck(socket, id!)), timeoutMs).unref();
}
