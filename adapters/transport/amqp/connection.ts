import { unescape } from "node:querystring";
import { setTimeout as sleep } from "node:timers/promises";
import type { ConnectionOptions as TlsOptions } from "node:tls";
import { connect, credentials, type Channel, type ChannelModel, type ConfirmChannel, type Message } from "amqplib";
import { messageOf, type WarrenError } from "../../base/errors";
import { SILENT, type Logger } from "../../base/logger";
import { Deferred, ignore, within } from "../../base/promises";
import { isRefusal, type Status } from "../status";
import { explain } from "./explain";
import { gatherWrites, parseReadsInPlace } from "./internals";
import { readIntoSlabs } from "./slab-reader";

export interface AmqpOptions {
  /** Broker nodes, tried in turn. */
  urls: string[];
  /** Shown in the broker's list of connections, and in logs. */
  name: string;
  tls?: TlsOptions;
  /** A silent connection is given up after two to three of these. A `heartbeat` in the URL wins. */
  heartbeatSeconds?: number;
  logger?: Logger;
}

/** One connection's lifetime. Losing any of its channels ends it. */
export interface AmqpSession {
  channel(): Promise<Channel>;
  confirmChannel(): Promise<ConfirmChannel>;
  /** Makes a request that the broker may refuse, on a channel of its own, so that a refusal does not end the session. */
  attempt<T>(request: (channel: Channel) => Promise<T>): Promise<T>;
  /** Ends the session, so that a new one is opened. */
  fail(error: unknown): void;
  /** Ends the session if the request fails or gets no answer: a stuck node may well go on sending heartbeats. */
  expect<T>(answer: Promise<T>): Promise<T>;
  readonly ended: boolean;
}

export interface AmqpHandlers {
  /** Declares and consumes what is needed. It runs on every connection, so a reconnect is the same as a start. */
  open(session: AmqpSession): Promise<void>;
  status?(status: Status): void;
  /** A last request, when the connection is closed while it works. */
  leave?(): Promise<unknown> | undefined;
}

export const DEFAULT_HEARTBEAT_SECONDS = 5;
const CONNECT_TIMEOUT_MS = 5000;
/** How long the broker may take over a request, in heartbeat intervals. */
const HEARTBEATS_TO_ANSWER = 6;
const CLOSE_TIMEOUT_MS = 500;
const FIRST_RETRY_MS = 100;
const LONGEST_RETRY_MS = 3000;
/** A session that lasted this long counts as a success, and the next retry is a quick one again. */
const STABLE_MS = 100;

/** An AMQP connection that comes back from anything until it is closed. */
export class AmqpConnection {
  #status: Status = { state: "connecting" };
  #readyAt = Infinity;
  /** Why each node failed, since the last connection that worked. */
  readonly #errors = new Map<number, WarrenError>();
  readonly #closing = new AbortController();
  readonly #logger: Logger;
  readonly #finished: Promise<void>;

  constructor(
    private readonly options: AmqpOptions,
    private readonly handlers: AmqpHandlers,
  ) {
    this.#logger = options.logger ?? SILENT;
    this.#finished = this.#run();
  }

  get status(): Status {
    return this.#status;
  }

  /** Says goodbye to the broker if it answers promptly, and drops the connection if not. */
  close(): Promise<void> {
    this.#report({ state: "closed" });
    this.#closing.abort();
    return this.#finished;
  }

  get #heartbeatSeconds(): number {
    return this.options.heartbeatSeconds ?? DEFAULT_HEARTBEAT_SECONDS;
  }

  async #run(): Promise<void> {
    const { urls } = this.options;
    const { signal } = this.#closing;
    for (let attempt = 0, failures = 0; !signal.aborted; attempt++) {
      const node = attempt % urls.length;
      const url = new URL(urls[node]!);
      this.#readyAt = Infinity;
      const cause = await this.#serve(url);
      if (signal.aborted) return;

      const error = explain(cause, url);
      const wasReady = this.#readyAt !== Infinity;
      if (wasReady) this.#errors.clear();
      this.#noteFailure(node, error);

      // A missing permission shows only once the connection is used, and trying again sooner does not mend it.
      if (!wasReady || isRefusal(error)) failures++;
      else failures = performance.now() - this.#readyAt > STABLE_MS ? 0 : 1;
      const ceilingMs = Math.min(FIRST_RETRY_MS * 2 ** Math.floor(failures / urls.length), LONGEST_RETRY_MS);
      await sleep(ceilingMs * (0.5 + Math.random() / 2), undefined, { signal }).catch(ignore);
    }
  }

  /** A refusal ends the wait for readiness, so it becomes the status only when no other node is left to try. */
  #noteFailure(node: number, error: WarrenError): void {
    const { urls, name } = this.options;
    const isNews = error.code !== this.#errors.get(node)?.code;
    this.#logger[isNews ? "warn" : "debug"]({ link: name, code: error.code }, error.message);
    this.#errors.set(node, error);

    const state = this.#status.state === "connecting" ? "connecting" : "reconnecting";
    const errors = [...this.#errors.values()];
    if (errors.length === urls.length) this.#report({ state, error: errors.find(isRefusal) ?? error });
    else this.#report({ state, error: errors.findLast((each) => !isRefusal(each)) });
  }

  /** Holds one connection for as long as it works, and returns what ended it. */
  async #serve(url: URL): Promise<unknown> {
    const socket = new AbortController();
    const ending = new Deferred<unknown>();
    let ended = false;
    let connection: ChannelModel | undefined;
    const fail = (error: unknown): void => {
      ended = true;
      ending.resolve(error);
    };
    // Channels and their requests end before their connection says why, and its reason is the better one.
    const failSoon = (error: unknown): void => {
      ended = true;
      setImmediate(fail, error);
    };
    const watch = <T extends Channel>(channel: T): T =>
      channel.on("error", fail).on("close", () => failSoon(new Error("the broker closed the channel")));
    const answerMs = this.#heartbeatSeconds * HEARTBEATS_TO_ANSWER * 1000;
    const expect = <T>(answer: Promise<T>): Promise<T> => {
      const timer = setTimeout(() => fail(new Error(`it left a request unanswered for ${answerMs} ms`)), answerMs);
      void answer.catch(failSoon).finally(() => clearTimeout(timer));
      timer.unref();
      return answer;
    };

    const open = async (): Promise<void> => {
      const model = (connection = await this.#connect(url, socket.signal));
      gatherWrites(model);
      parseReadsInPlace(model);
      model.on("error", fail).on("close", (error) => fail(error ?? new Error("the connection was closed")));
      await this.handlers.open({
        channel: () => expect(model.createChannel()).then(watch),
        confirmChannel: () => expect(model.createConfirmChannel()).then(watch),
        async attempt(request) {
          const channel = (await expect(model.createChannel())).on("error", ignore);
          const answer = await request(channel);
          await channel.close();
          return answer;
        },
        fail,
        expect,
        get ended() {
          return ended;
        },
      });
      if (ended) return;
      model.on("blocked", (reason) => {
        this.#logger.warn({ link: this.options.name, reason }, "The broker has raised an alarm and blocks publishing");
        if (!ended) this.#report({ state: "blocked" });
      });
      model.on("unblocked", () => ended || this.#report({ state: "ready" }));
      this.#logger.info({ link: this.options.name, broker: url.host }, "Connected to the broker");
      this.#readyAt = performance.now();
      this.#report({ state: "ready" });
    };

    this.#closing.signal.addEventListener("abort", fail);
    open().catch(fail);
    const cause = await ending.promise;
    this.#closing.signal.removeEventListener("abort", fail);
    if (connection && this.#closing.signal.aborted) await within(CLOSE_TIMEOUT_MS, this.#sayGoodbye(connection));
    socket.abort();
    return cause;
  }

  async #sayGoodbye(connection: ChannelModel): Promise<void> {
    try {
      await this.handlers.leave?.();
    } finally {
      await connection.close();
    }
  }

  async #connect(url: URL, signal: AbortSignal): Promise<ChannelModel> {
    const { tls, name } = this.options;
    if (!url.searchParams.has("heartbeat")) url.searchParams.set("heartbeat", String(this.#heartbeatSeconds));
    const byCertificate = url.protocol === "amqps:" && !url.password && Boolean(tls?.cert ?? tls?.pfx);
    let lastRead: Buffer | undefined;
    const open = (login: object | undefined): Promise<ChannelModel> => {
      const socketOptions = {
        credentials: login,
        ...tls,
        signal,
        noDelay: true,
        onread: readIntoSlabs((read) => (lastRead = read)),
        timeout: Math.min(CONNECT_TIMEOUT_MS, 2 * this.#heartbeatSeconds * 1000),
        clientProperties: { connection_name: name },
      };
      return connect(url.href, socketOptions as Parameters<typeof connect>[1]);
    };
    try {
      if (!byCertificate) return await open(credentialsOf(url));
      // A broker that takes no certificate for a login may still take the default user.
      return await open(credentials.external()).catch((error: Error) =>
        /EXTERNAL is not provided/.test(error.message) ? open(credentialsOf(url)) : Promise.reject(error),
      );
    } catch (error) {
      // amqplib drops the broker's reason for not opening a vhost.
      const reason = /NOT_ALLOWED - [ -~]+/.exec(lastRead?.toString("latin1") ?? "")?.[0];
      throw reason ? new Error(`${messageOf(error)}: ${reason}`) : error;
    }
  }

  #report(status: Status): void {
    if (this.#status.state === "closed") return;
    this.#status = status;
    this.handlers.status?.(status);
  }
}

/** Consumes a queue, and ends the session if the broker cancels the consumer. */
export async function consume(
  session: AmqpSession,
  channel: Channel,
  queue: string,
  prefetch: number,
  take: (message: Message) => void,
): Promise<void> {
  const cancelled = (): void => session.fail(new Error(`the queue ${queue} was deleted`));
  await session.expect(channel.prefetch(prefetch));
  await session.expect(channel.consume(queue, (message) => (message ? take(message) : cancelled())));
}

/** amqplib would read the URL's escapes as Latin-1, and so refuse a password with any other letter. */
function credentialsOf({ username, password }: URL): object | undefined {
  return username || password ? credentials.plain(unescape(username), unescape(password)) : undefined;
}
