import { createMemoryBus } from "../../adapters";
import { decodeInterest, encodeInterest, isInterestMessage } from "../../adapters/protocol/interest";

/** Runs tasks in order, each no sooner than its delay. */
class DelayLine {
  private readonly tasks: { dueAt: number; run(): void }[] = [];
  private timer?: NodeJS.Timeout;

  push(delayMs: number, run: () => void): void {
    this.tasks.push({ dueAt: performance.now() + delayMs, run });
    if (!this.timer) this.drain();
  }

  private drain(): void {
    this.timer = undefined;
    while (!this.timer && this.tasks.length > 0 && this.tasks[0].dueAt <= performance.now()) this.tasks.shift()!.run();
    if (this.tasks.length > 0)
      this.timer ??= setTimeout(() => this.drain(), Math.max(this.tasks[0].dueAt - performance.now(), 0));
  }
}

export interface Link {
  /** To pass as the `bus` option. */
  bus: any;
  /** Each way. */
  latencyMs: number;
  /** Decides, for each change that this process is about to receive, whether it is lost. */
  losesChange(): boolean;
}

/** The in-memory transport, with a link for each process that can be slow, lose announcements, and have its own clock. */
export class SlowLinks {
  private readonly bus = createMemoryBus();

  link(clockOffsetMs = 0): Link {
    const [out, confirms, binds, back] = [new DelayLine(), new DelayLine(), new DelayLine(), new DelayLine()];
    const link: Link = { bus: undefined, latencyMs: 0, losesChange: () => false };
    const later = (line: DelayLine) => new Promise<void>((run) => line.push(link.latencyMs, run));
    link.bus = {
      openSender: (name, status) => {
        const sender = this.bus.openSender(name, status);
        return {
          send: (keys, message, settle) =>
            out.push(link.latencyMs, () =>
              sender.send(keys, shiftClock(message, clockOffsetMs), (outcome) =>
                confirms.push(link.latencyMs, () => settle(outcome)),
              ),
            ),
          post: (key, message) => out.push(link.latencyMs, () => sender.post(key, message)),
          probe: (key, message, unbound) =>
            out.push(link.latencyMs, () => sender.probe(key, message, () => confirms.push(link.latencyMs, unbound))),
          close: () => later(out).then(() => sender.close()),
        };
      },
      openInbox: (options, handlers) => {
        const slow = (call) => (key: string) =>
          later(binds)
            .then(() => call(key))
            .then(() => later(back));
        return this.bus.openInbox(options, {
          status: (status) => handlers.status(status),
          opened:
            handlers.opened && ((binder) => handlers.opened({ bind: slow(binder.bind), unbind: slow(binder.unbind) })),
          // A broker confirms what it has queued, whether or not that has been read.
          message: (message, key, done) => {
            const isLost = key === "interest" && link.losesChange();
            if (!isLost) back.push(link.latencyMs, () => handlers.message(message, key, () => undefined));
            done();
          },
        });
      },
    };
    return link;
  }
}

/** All processes of a test share a clock, so a worker's times are moved as they leave. */
function shiftClock(bytes: Buffer, offsetMs: number): Buffer {
  if (offsetMs === 0 || !isInterestMessage(bytes)) return bytes;
  const message: any = decodeInterest(bytes);
  if (message.type === "snapshot" || message.type === "pong") message.at += offsetMs;
  for (const added of message.added ?? []) added[3] += offsetMs;
  for (const key in message.boundAt) message.boundAt[key] += offsetMs;
  return encodeInterest(message);
}
