import type { Profiler } from "node:inspector";
import { Session } from "node:inspector/promises";

const SAMPLE_INTERVAL_US = 500;

const session = new Session();

/** Calls that a process offers so that `--profile` can sample it. */
export const profiler = {
  async startProfile(): Promise<void> {
    session.connect();
    await session.post("Profiler.enable");
    await session.post("Profiler.setSamplingInterval", { interval: SAMPLE_INTERVAL_US });
    await session.post("Profiler.start");
  },

  async stopProfile(): Promise<Profiler.Profile> {
    const { profile } = await session.post("Profiler.stop");
    session.disconnect();
    return profile;
  },
};
