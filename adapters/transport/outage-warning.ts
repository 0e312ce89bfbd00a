import { SILENT, type Logger } from "../base/logger";
import { Warnings } from "../base/warnings";
import type { CombinedStatus } from "./status";

/** A reconnect that is quicker than this needs no warning. */
const WARN_AFTER_MS = 2000;

/** With no logger and nobody who listens for the status, an outage would pass in silence. It gets one process warning. */
export function warnOfOutages(
  status: Pick<CombinedStatus<string>, "on" | "current">,
  logger: Logger,
  isWatched: () => boolean,
): void {
  if (logger !== SILENT) return;
  let timer: NodeJS.Timeout | undefined;
  const warn = (): void => {
    const { error } = status.current;
    // Another version has a warning of its own.
    if (isWatched() || error?.code === "UNSUPPORTED_VERSION") return;
    const message = error?.message ?? "The broker has a memory or disk alarm, and blocks publishing";
    new Warnings(logger).insist(error?.code ?? "BROKER_BLOCKED", message);
  };
  status.on("change", ({ state, error }) => {
    if (error || state === "blocked") return void (timer ??= setTimeout(warn, WARN_AFTER_MS).unref());
    clearTimeout(timer);
    timer = undefined;
  });
}
