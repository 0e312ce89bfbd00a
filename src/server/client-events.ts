import type { Logger } from "pino";
import type { Event } from "socket.io";
import { ClientError, failureOf, INTERNAL_FAILURE, type ClientSocket } from "./client";
import type { Sessions } from "./sessions";

/** Returns the `connection` listener that answers every event of a client with `{ ok }`, if it asked for an ack. */
export function answerClientEvents(sessions: Sessions, logger: Logger): (socket: ClientSocket) => void {
  async function handle(socket: ClientSocket, name: unknown, args: unknown[]): Promise<void> {
    switch (name) {
      case "subscribe":
        return sessions.subscribe(socket, args[0]);
      case "unsubscribe":
        return sessions.unsubscribe(socket, args[0]);
      case "warren:token":
        return sessions.refresh(socket, args[0]);
      default:
        throw new ClientError("EVENT_NOT_ALLOWED", "This worker does not accept an event of that name");
    }
  }

  // The last middleware, where `onAny` would run before the limits of `attachWorker`.
  function onEvent(this: ClientSocket, [name, ...args]: Event): void {
    if (!this.connected) return;
    const ack = typeof args.at(-1) === "function" ? (args.pop() as (reply: object) => void) : undefined;
    handle(this, name, args).then(
      () => ack?.({ ok: true }),
      (error: unknown) => {
        const failure = failureOf(error);
        if (failure === INTERNAL_FAILURE) logger.error({ err: error }, "A client's event could not be handled");
        ack?.({ ok: false, ...failure });
      },
    );
  }

  return (socket) => void socket.use(onEvent.bind(socket));
}
