import type { Command, Question } from "../wire/command";
import type { Payload } from "../wire/payload";
import type { Target } from "../wire/record";
import type { ClusterNode } from "./cluster-node";
import type { Inquiry } from "./questions";

/* The three calls of Socket.IO that wait for every other worker. `commands.ts` has the answering side. */

const DEFAULT_TIMEOUT_MS = 5000;

export function askForSockets(node: ClusterNode, target: Target, timeoutMs: number | undefined): Promise<unknown[]> {
  return new Promise((resolve, reject) => {
    const sockets: unknown[] = [];
    ask(node, target, timeoutMs || DEFAULT_TIMEOUT_MS, (question) => ({ type: "fetch", question }), {
      acked: (some) => sockets.push(...(some as unknown[])),
      answered: () => undefined,
      complete: () => resolve(sockets),
      timedOut: reject,
    });
  });
}

export function askServers(
  node: ClusterNode,
  target: Target,
  data: unknown[],
  callback: (error: Error | null, answers: unknown[]) => void,
): void {
  const answers: unknown[] = [];
  ask(node, target, DEFAULT_TIMEOUT_MS, (question) => ({ type: "serverEmit", data, question }), {
    answered: (answer) => answer && answers.push(answer[0]),
    complete: () => queueMicrotask(() => callback(null, answers)),
    timedOut: (error) => callback(error, answers),
  });
}

/** Socket.IO keeps the timeout of this one itself. */
export function askForAcks(
  node: ClusterNode,
  target: Target,
  payload: Payload,
  timeoutMs: number,
  counted: (clients: number) => void,
  acked: (value: unknown) => void,
): void {
  let due = 0;
  ask(node, target, timeoutMs, (question) => ({ type: "emitWithAck", payload, timeoutMs, question }), {
    answered: (answer) => {
      const clients = Number(answer?.[0] ?? 0);
      due += clients;
      counted(clients);
    },
    acked: (value) => {
      due--;
      acked(value);
    },
    expectsAcks: () => due > 0,
  });
}

function ask(
  node: ClusterNode,
  target: Target,
  timeoutMs: number,
  command: (question: Question) => Command,
  inquiry: Inquiry,
): void {
  const peers = node.pulse.peers.map(({ id }) => id);
  if (peers.length === 0) return inquiry.complete?.();
  node.uplink.announce(target, command(node.questions.ask(peers, timeoutMs, inquiry)));
}
