import type { Socket } from "socket.io";
import { PacketType, type Packet } from "socket.io-parser";
import { decodeCommand, type Command, type Question } from "../wire/command";
import { malformed } from "../base/errors";
import { decodePayload } from "../wire/payload";
import type { WireRecord } from "../wire/record";
import type { ClusterNode } from "./cluster-node";
import type { NamespaceAdapter } from "./namespace-adapter";
import type { Recovery } from "./recovery/recovery";

/** Keeps each part of an answer to `fetchSockets` a small message. */
const SOCKETS_PER_MESSAGE = 200;

export interface CommandContext {
  node: ClusterNode;
  /** Absent when this worker does not have the record's namespace. */
  adapter: NamespaceAdapter | undefined;
  recovery: Recovery | undefined;
  sender: string;
}

type Of<Type extends Command["type"]> = Extract<Command, { type: Type }>;

/** Carries out another process's command on this worker's sockets. */
export function obey(record: WireRecord, context: CommandContext): void {
  const { node, adapter, recovery, sender } = context;
  const command = decodeCommand(record);
  const sockets = (): readonly Socket[] => adapter?.audience.of(record) ?? [];
  if ("question" in command && command.question) {
    if (command.question.cell !== node.settings.cell) return;
    if (!adapter) return answer(context, command.question);
  }
  switch (command.type) {
    case "join":
      return sockets().forEach((socket) => void socket.join(command.rooms));
    case "leave":
      return sockets().forEach((socket) => command.rooms.forEach((room) => void socket.leave(room)));
    case "disconnect":
      return sockets().forEach((socket) => socket.disconnect(command.close));
    case "takeover":
      return sockets().forEach((socket) => recovery?.takenOver(socket, command.generation));
    case "serverEmit":
      return emitOnServer(command, context);
    case "fetch":
      return describeSockets(sockets(), command, context);
    case "emitWithAck":
      return emitWithAck(record, command, context);
    case "answer":
      return node.questions.answer(sender, command.id, command.value);
    case "ack":
      return node.questions.ack(sender, command.id, command.value);
    case "gap":
      return node.gap("sender-overflow");
    default:
      throw malformed("a command has no known type");
  }
}

function answer({ node, sender }: CommandContext, { id }: Question, value?: [unknown]): void {
  node.uplink.tell(sender, { type: "answer", id, value });
}

function emitOnServer({ data, question }: Of<"serverEmit">, context: CommandContext): void {
  // The asker takes the first answer from each worker and ignores any other.
  const args = question ? [...data, (value: unknown) => answer(context, question, [value])] : data;
  context.adapter?.nsp._onServerSideEmit(args as [string, ...unknown[]]);
}

function describeSockets(sockets: readonly Socket[], { question }: Of<"fetch">, context: CommandContext): void {
  for (let from = 0; from < sockets.length; from += SOCKETS_PER_MESSAGE) {
    const value = sockets.slice(from, from + SOCKETS_PER_MESSAGE).map((socket) => ({
      id: socket.id,
      // Session middleware leaves its store there, which is circular.
      handshake: { ...socket.handshake, sessionStore: undefined },
      rooms: [...socket.rooms],
      data: socket.data as unknown,
    }));
    // Without the answer the call times out, which is better than a list that quietly lacks sockets.
    if (!context.node.uplink.tell(context.sender, { type: "ack", id: question.id, value })) return;
  }
  answer(context, question);
}

function emitWithAck(
  record: WireRecord,
  { payload, timeoutMs, question }: Of<"emitWithAck">,
  context: CommandContext,
): void {
  const { node, sender } = context;
  const adapter = context.adapter!;
  const sockets = adapter.audience.of(record);
  if (sockets.length === 0) return answer(context, question);
  const packet: Packet = {
    type: PacketType.EVENT,
    nsp: record.namespace,
    data: decodePayload(payload, adapter.dialect.parser),
  };
  adapter.broadcastWithAckHere(
    packet,
    { rooms: new Set(record.rooms), except: new Set(record.except) },
    (clients) => answer(context, question, [clients]),
    (value: unknown) => node.uplink.tell(sender, { type: "ack", id: question.id, value }),
  );
  // Socket.IO forgets the callbacks of clients that never answer only on the server that asked.
  const { id } = packet;
  setTimeout(() => {
    for (const socket of sockets) (socket as unknown as { acks: Map<unknown, unknown> }).acks.delete(id);
  }, timeoutMs).unref();
}
