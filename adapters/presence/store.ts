import { WarrenError } from "../base/errors";
import { ownOptions, type OptionNames } from "../base/own-options";
import { checkPageSize, DEFAULT_PAGE_SIZE } from "../base/pages";
import { RedisConnection, type RedisOptions, type Script, type ScriptArgument } from "../redis/connection";
import { REDIS_OPTIONS } from "../redis/option-names";
import { partitionOfField, roomField, type RoomOptions } from "../redis/room-field";
import { POLL, type PollReply } from "./poll-script";
import { COUNT, LIST, SWEEP, WRITE } from "./scripts";

export interface PageOptions extends RoomOptions {
  /** The `cursor` of the page before. */
  cursor?: string | null;
  /** Default 100, at most 1,000. */
  limit?: number;
}

const PAGE_OPTIONS: OptionNames<PageOptions> = { namespace: true, cursor: true, limit: true };

export interface PresentSocket {
  id: string;
  user: string | null;
}

/**
 * Who is in a room, across all workers. A call rejects with `REDIS_UNAVAILABLE` within about a second when Redis does
 * not answer. Whoever stays in the room while it is paged through appears exactly once; the last `cursor` is `null`.
 */
export interface Presence {
  count(room: string, options?: RoomOptions): Promise<{ sockets: number; users: number }>;
  users(room: string, options?: PageOptions): Promise<{ users: string[]; cursor: string | null }>;
  sockets(room: string, options?: PageOptions): Promise<{ sockets: PresentSocket[]; cursor: string | null }>;
  close(): Promise<void>;
}

export interface LeaseTimes {
  leaseMs: number;
  /** The least time for which watchers go on listing a user whose connection the worker itself has closed. */
  reconnectGraceMs: number;
}

type ScriptName = "write" | "sweep" | "count" | "list" | "poll";

/** Reads presence from a backend. Workers record it with `attachPresence`. */
export function createPresence(options: RedisOptions): Presence {
  return new PresenceStore(ownOptions(options, REDIS_OPTIONS));
}

/** One socket's place in one room, as the scripts take it. */
export function claimOf(namespace: string, room: string, { id, user }: PresentSocket): string {
  return `${roomField(room, { namespace })}\n${JSON.stringify(user)}\n${JSON.stringify(id)}`;
}

/** What other members see of one socket, as the scripts take it. */
export function infoClaimOf(id: string, infoJson: string): string {
  return `${JSON.stringify(id)}\n${infoJson}`;
}

/** Runs the presence scripts. */
export class PresenceStore implements Presence {
  readonly #redis: RedisConnection;
  readonly #scripts: Record<ScriptName, Script<unknown>>;

  constructor(options: RedisOptions) {
    this.#redis = new RedisConnection(options, { name: "presence" });
    const script = (lua: string) => this.#redis.script(lua);
    this.#scripts = {
      write: script(WRITE),
      sweep: script(SWEEP),
      count: script(COUNT),
      list: script(LIST),
      poll: script(POLL),
    };
  }

  get partitions(): number {
    return this.#redis.partitions.length;
  }

  partitionOf(room: string, options: RoomOptions = {}): number {
    return partitionOfField(roomField(room, options), this.partitions);
  }

  async count(room: string, given: RoomOptions = {}) {
    const options = ownOptions(given, { namespace: true });
    const [sockets, users] = await this.#read<[number, number]>("count", roomField(room, options));
    return { sockets, users };
  }

  async users(room: string, options: PageOptions = {}) {
    const { items, cursor } = await this.#page("users", room, options);
    return { users: items.map((item) => JSON.parse(item) as string), cursor };
  }

  async sockets(room: string, options: PageOptions = {}) {
    const { items, cursor } = await this.#page("sockets", room, options);
    const pairs = items.map((item) => JSON.parse(`[${item.replace("\n", ",")}]`) as [string | null, string]);
    return { sockets: pairs.map(([user, id]) => ({ id, user })), cursor };
  }

  /** Resolves to false when Redis no longer has the holder's earlier writes. */
  async write(
    partition: number,
    holder: string,
    sequence: number,
    { leaseMs, reconnectGraceMs }: LeaseTimes,
    changes: string[],
  ): Promise<boolean> {
    return (await this.#run("write", partition, holder, sequence, leaseMs, reconnectGraceMs, ...changes)) === 1;
  }

  /** Ends the given leases, and removes the claims of every lease that has ended. */
  async sweep(partition: number, ...holders: string[]): Promise<void> {
    while ((await this.#run("sweep", partition, ...holders)) === 1);
  }

  /** See {@link POLL}. */
  async poll(partition: number, ...args: ScriptArgument[]): Promise<PollReply | null> {
    return (await this.#run("poll", partition, ...args)) as PollReply | null;
  }

  close(): Promise<void> {
    return this.#redis.close();
  }

  async #page(kind: "users" | "sockets", room: string, given: PageOptions) {
    const options = ownOptions(given, PAGE_OPTIONS);
    const { cursor, limit = DEFAULT_PAGE_SIZE } = options;
    checkPageSize(limit, "INVALID_OPTION");
    const after = Buffer.from(cursor ?? "", "base64url").toString();
    if (cursor && !/^(".*"|null\n".*")$/s.test(after)) {
      throw new WarrenError("INVALID_OPTION", 'Expected "cursor" to be the cursor of an earlier page');
    }
    const found = await this.#read<string[]>("list", roomField(room, options), kind, after, limit + 1);
    const last = found.length > limit ? found[limit - 1] : undefined;
    return { items: found.slice(0, limit), cursor: last ? Buffer.from(last).toString("base64url") : null };
  }

  /** Readers sweep too, so that an answer never includes a dead worker, even when no other worker is left. */
  async #read<Result>(script: "count" | "list", field: string, ...args: ScriptArgument[]): Promise<Result> {
    for (;;) {
      const result = await this.#run(script, partitionOfField(field, this.partitions), field, ...args);
      if (result !== null) return result as Result;
    }
  }

  #run(script: ScriptName, partition: number, ...args: ScriptArgument[]): Promise<unknown> {
    return this.#redis.call(() => this.#scripts[script](this.#redis.partitions[partition]!, args));
  }
}
