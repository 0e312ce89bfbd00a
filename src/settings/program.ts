import { pino, type Logger } from "pino";
import { oneOf, text } from "./values";

/** What every program that listens has. */
export const programVariables = {
  HOST: text()
    .regex(/^(?:[\w.-]+|[\da-f]*:[\da-f]*:[\w:.%]*)$/i, "must be a host name or an address, with no scheme or port")
    .default("127.0.0.1"),
  LOG_LEVEL: oneOf("trace", "debug", "info", "warn", "error", "fatal", "silent").default("info"),
};

/** Lines of JSON on standard output. */
export function createLogger(name: string, level: string): Logger {
  return pino({
    name,
    level,
    timestamp: pino.stdTimeFunctions.isoTime,
    formatters: { level: (label) => ({ level: label }) },
  });
}
