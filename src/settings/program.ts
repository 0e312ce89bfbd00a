import { oneOf, text } from "./values";

/** What every program that listens has. */
export const programVariables = {
  HOST: text()
    .regex(/^(?:[\w.-]+|[\da-f]*:[\da-f]*:[\w:.%]*)$/i, "must be a host name or an address, with no scheme or port")
    .default("127.0.0.1"),
  LOG_LEVEL: oneOf("trace", "debug", "info", "warn", "error", "fatal", "silent").default("info"),
};
