import type { Publisher } from "../../../adapters";
import { ApiError } from "../api-error";

/** Refuses before anything is queued, so that the caller knows that nothing was sent. */
export function requireBroker(publisher: Publisher): void {
  const { state, error } = publisher.status();
  if (state === "blocked") {
    throw new ApiError("BUFFER_FULL", "The broker has a memory or disk alarm and takes no messages. Nothing was sent");
  }
  if (state === "reconnecting" || (state === "connecting" && error)) {
    const reason = error?.message ?? "The connection to the broker is down";
    throw new ApiError(error?.code ?? "BROKER_UNREACHABLE", `${reason}. Nothing was sent`);
  }
}

/** Stops waiting after `timeoutMs`. The publisher keeps trying until its own, longer, timeout. */
export function confirmedWithin<Result>(timeoutMs: number, confirmation: Promise<Result>): Promise<Result> {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(() => {
      reject(new ApiError("PUBLISH_TIMEOUT", `The broker did not confirm within ${timeoutMs} ms. It still may`));
    }, timeoutMs);
    confirmation.finally(() => clearTimeout(timer)).then(resolve, reject);
  });
}
