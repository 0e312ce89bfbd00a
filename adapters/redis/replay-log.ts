import type { Redis } from "ioredis";
import type { Key } from "../routing/keys";
import { messageOf, WarrenError } from "../base/errors";
import {
  decodeEntry,
  type EntryDraft,
  type LogEnd,
  type LoggedRecord,
  type LogName,
  type LogWriter,
} from "../wire/log-entry";
import type { Logger } from "../base/logger";
import { Deferred, within } from "../base/promises";
import { COMMAND_TIMEOUT_MS, connectRedis, keyPrefix } from "./connection";
import { APPEND, BOOKKEEPING_OFFSETS, READ } from "./log-scripts";

export interface LogSettings {
  readonly redisUrl: string | undefined;
  readonly exchange: string;
  readonly requireLog: boolean;
  readonly logMaxAgeMs: number;
  readonly logMaxBytes: number;
  readonly logger: Logger;
}

/** Some records of one log, and the stamp up to which that log has no others. */
export interface LogPage {
  readonly records: LoggedRecord[];
  readonly completeTo: number;
}

/** What a worker needs of the replay log. */
export interface LogReader {
  /** The end of every key's log as it is now. */
  end(): Promise<LogEnd>;
  /** The next records after a stamp. Rejects unless they provably follow it in that epoch. */
  read(name: LogName, epoch: number, after: number): Promise<LogPage>;
}

type Script = (...args: (string | number | Buffer | (string | number | Buffer)[])[]) => Promise<Buffer[]>;

const PAGE_BYTES = 64 * 1024;
const PROBE_INTERVAL_MS = 250;
const FIELDS_PER_ENTRY = 4;

/**
 * The replay log. After a failure it refuses every call at once until Redis answers again, so a slow Redis delays
 * live events by one timeout and no more.
 */
export class ReplayLog implements LogWriter, LogReader {
  readonly redis: Redis;
  readonly prefix: string;
  readonly #scripts: { warrenAppendBuffer: Script; warrenReadBuffer: Script };
  /** Redis's `run_id` while it is in reach. A new one means that counters may have gone back. */
  #runId: string | undefined;
  #firstContact: Deferred | undefined = new Deferred();
  #probeTimer: NodeJS.Timeout | undefined;
  #closed = false;
  /** Times that something went unlogged, and how many of them a new epoch has since made known. */
  #lapses = 0;
  #lapsesAnnounced = 0;
  /** Every contact repeats it, so that no resume waits for a record that was logged long ago, or never will be. */
  #lastSerial = 0;

  static open(settings: LogSettings, writer: string): ReplayLog | undefined {
    return settings.redisUrl === undefined ? undefined : new ReplayLog(settings.redisUrl, settings, writer);
  }

  private constructor(
    url: string,
    private readonly settings: LogSettings,
    private readonly writer: string,
  ) {
    this.prefix = keyPrefix(settings.exchange);
    this.redis = connectRedis(url, settings.logger);
    this.redis.defineCommand("warrenAppend", { lua: APPEND, numberOfKeys: 0 });
    this.redis.defineCommand("warrenRead", { lua: READ, numberOfKeys: 0 });
    this.#scripts = this.redis as unknown as { warrenAppendBuffer: Script; warrenReadBuffer: Script };
    this.redis.on("ready", () => void this.#probe());
    this.redis.on("close", () => {
      this.#runId = undefined;
      this.#endFirstContact();
    });
  }

  get up(): boolean {
    return this.#runId !== undefined;
  }

  get lapses(): number {
    return this.#lapses;
  }

  /** Whether the log lacks something and does not say so yet. No cursor may be trusted meanwhile. */
  get lapsed(): boolean {
    return this.#lapses > this.#lapsesAnnounced;
  }

  /** Has the next contact start a new epoch, so that no recovery across this moment succeeds. */
  noteLapse(): void {
    this.#lapses++;
  }

  async append(count: number, entries: Map<LogName, EntryDraft>): Promise<LogEnd> {
    const encoded: (string | number | Buffer)[] = [];
    for (const [name, entry] of entries) {
      encoded.push(name, entry.lastIndex, entry.encode());
      this.#lastSerial = entry.serial + count - 1;
    }
    try {
      return await this.#append(count, encoded);
    } catch (error) {
      if (!this.settings.requireLog) this.noteLapse();
      throw error;
    }
  }

  end(): Promise<LogEnd> {
    return this.#append(0, []);
  }

  read(name: LogName, epoch: number, after: number): Promise<LogPage> {
    return this.#read(name, epoch, after, PAGE_BYTES);
  }

  /** Rejects unless the log still holds whatever follows a stamp. */
  async verify(name: LogName, epoch: number, after: number): Promise<void> {
    await this.#read(name, epoch, after, 0);
  }

  /** The last of a worker's own records that has been appended. */
  async lastSerialOf(worker: string): Promise<number> {
    return Number(await this.call(() => this.redis.get(`${this.prefix}writer:${worker}`)));
  }

  /** The least history, in seconds, that the size limit leaves any of these keys. */
  async shortestWindow(keys: Key[]): Promise<number> {
    const books = await this.call(() => this.redis.hmgetBuffer(`${this.prefix}state`, ...keys.map(String)));
    return Math.min(
      ...books.map((packed) => {
        const fillMs = packed?.readDoubleLE(BOOKKEEPING_OFFSETS.fillMs);
        // The half that is filling now has already lasted this long, so a burst that is over stops counting.
        const ageMs = Date.now() - (packed?.readDoubleLE(BOOKKEEPING_OFFSETS.trimmedAt) ?? 0);
        return fillMs && ageMs < this.settings.logMaxAgeMs ? Math.max(fillMs, ageMs) / 1000 : Infinity;
      }),
    );
  }

  /** Runs a command, unless Redis is known to be out of reach. */
  async call<T>(command: (runId: string) => Promise<T>): Promise<T> {
    if (this.#firstContact && !(await within(COMMAND_TIMEOUT_MS, this.#firstContact.promise))) this.#endFirstContact();
    if (this.#runId === undefined) throw new WarrenError("LOG_UNAVAILABLE", "Redis is out of reach");
    try {
      return await command(this.#runId);
    } catch (error) {
      const message = `The replay log is off until Redis answers again: ${messageOf(error)}`;
      if (this.up && !this.#closed) this.settings.logger.warn({ code: "LOG_UNAVAILABLE" }, message);
      this.#runId = undefined;
      this.#probeLater();
      throw new WarrenError("LOG_UNAVAILABLE", message);
    }
  }

  async close(): Promise<void> {
    this.#closed = true;
    clearTimeout(this.#probeTimer);
    if (this.lapsed) await within(COMMAND_TIMEOUT_MS, this.end());
    this.redis.disconnect();
  }

  async #append(count: number, entries: (string | number | Buffer)[]): Promise<LogEnd> {
    const { logMaxAgeMs, logMaxBytes } = this.settings;
    const lastSerial = this.#lastSerial;
    const [epoch, stamp, heads] = await this.call(async (runId) => {
      const lapses = this.#lapses;
      const header = [
        this.prefix,
        runId,
        Number(this.lapsed),
        count,
        logMaxAgeMs,
        logMaxBytes,
        this.writer,
        lastSerial,
      ];
      const reply = await this.#scripts.warrenAppendBuffer(header, entries);
      this.#lapsesAnnounced = lapses;
      return reply;
    });
    return { epoch: Number(epoch), stamp: Number(stamp), headBefore: (key) => heads!.readDoubleLE(key * 8) };
  }

  async #read(name: LogName, epoch: number, after: number, bytes: number): Promise<LogPage> {
    const [foundEpoch, head, ...fields] = await this.call(() =>
      this.#scripts.warrenReadBuffer(this.prefix, name, after, bytes),
    );
    const lacking = (): Error => new WarrenError("LOG_UNAVAILABLE", "The replay log no longer holds what was missed");
    if (Number(foundEpoch) !== epoch || (fields.length === 0 && Number(head) > after)) throw lacking();
    const records: LoggedRecord[] = [];
    let reached = after;
    for (let i = 0; i < fields.length; i += FIELDS_PER_ENTRY) {
      if (Number(fields[i + 1]) > reached) throw lacking();
      reached = Number(fields[i]);
      if (bytes === 0) break;
      for (const record of decodeEntry(fields[i + 3]!, Number(fields[i + 2]))) {
        if (record.stamp > after) records.push(record);
      }
    }
    return { records, completeTo: reached >= Number(head) ? Infinity : reached };
  }

  async #probe(): Promise<void> {
    try {
      const info = await this.redis.info("server");
      this.#runId = /run_id:(\w+)/.exec(info)?.[1] ?? "unknown";
      this.#endFirstContact();
      if (this.lapsed) await this.end();
    } catch {
      this.#probeLater();
    }
  }

  #probeLater(): void {
    clearTimeout(this.#probeTimer);
    if (!this.#closed) this.#probeTimer = setTimeout(() => void this.#probe(), PROBE_INTERVAL_MS).unref();
  }

  #endFirstContact(): void {
    this.#firstContact?.resolve();
    this.#firstContact = undefined;
  }
}
