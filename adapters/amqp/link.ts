import { setTimeout as sleep } from "node:timers/promises";
import type { ConnectionOptions as TlsOptions } from "node:tls";
import { connect, type Channel, type ChannelModel, type ConfirmChannel } from "amqplib";
import { messageOf, WarrenError } from "../wire/errors";
import { SILENT, type Logger } from "../wire/logger";
import { Deferred, within } from "../wire/promises";
import type { Status } from "./status";

export interface LinkOptions {
  /** Broker nodes, tried in turn. */
  urls: string[];
  /** Shown in the broker's list of connections, and in logs. */
  name: string;
  tls?: TlsOptions;
  /** A silent link is given up after two to three of these. A `heartbeat` in the URL wins. */
  heartbeatSeconds?: number;
  logger?: Logger;
}

/** One connection's lifetime. Losing any of its channels ends it. */
export interface Session {
  channel(): Promise<Channel>;
  confirmChannel(): Promise<ConfirmChannel>;
  /** Ends the session, so that the link connects again. */
  fail(error: unknown): void;
  readonly ended: boolean;
}

export interface LinkHandlers {
  /** Declares and consumes what is needed. It runs on every connection, so a reconnect is the same as a start. */
  open(session: Session): Promise<void>;
  status?(status: Status): void;
}

export const DEFAULT_HEARTBEAT_SECONDS = 5;
const CONNECT_TIMEOUT_MS = 5000;
const CLOSE_TIMEOUT_MS = 500;
const FIRST_RETRY_MS = 100;
const LONGEST_RETRY_MS = 3000;
/** A session that lasted this long counts as a success, and the next retry is a quick one again. */
const STABLE_MS = 100;

/** An AMQP connection that comes back from anything until it is closed. */
export class Link {
  #status: Status = { state: "connecting" };
  #readyAt = Infinity;
  readonly #closing = new AbortController();
  readonly #logger: Logger;
  readonly #finished: Promise<void>;

  constructor(
    private readonly options: LinkOptions,
    private readonly handlers: LinkHandlers,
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

  async #run(): Promise<void> {
    const { urls, name } = this.options;
    const { signal } = this.#closing;
    for (let attempt = 0, failures = 0; !signal.aborted; attempt++) {
      const url = new URL(urls[attempt % urls.length]!);
      this.#readyAt = Infinity;
      const cause = await this.#serve(url);
      if (signal.aborted) return;

      const error = explain(cause, url);
      const isNews = error.code !== this.#status.error?.code;
      this.#logger[isNews ? "warn" : "debug"]({ link: name, code: error.code }, error.message);
      this.#report({ state: this.#status.state === "connecting" ? "connecting" : "reconnecting", error });

      if (this.#readyAt === Infinity) failures++;
      else failures = performance.now() - this.#readyAt > STABLE_MS ? 0 : 1;
      const ceilingMs = Math.min(FIRST_RETRY_MS * 2 ** Math.floor(failures / urls.length), LONGEST_RETRY_MS);
      await sleep(ceilingMs * (0.5 + Math.random() / 2), undefined, { signal }).catch(() => undefined);
    }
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
    const watch = <T extends Channel>(channel: T): T =>
      channel.on("error", fail).on("close", () => {
        ended = true;
        // Channels close before their connection says why, and its reason is the better one.
        setImmediate(fail, new Error("the broker closed the channel"));
      });

    const open = async (): Promise<void> => {
      const model = (connection = await this.#connect(url, socket.signal));
      model.on("error", fail).on("close", (error) => fail(error ?? new Error("the connection was closed")));
      await this.handlers.open({
        channel: () => model.createChannel().then(watch),
        confirmChannel: () => model.createConfirmChannel().then(watch),
        fail,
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
    if (connection && this.#closing.signal.aborted) await within(CLOSE_TIMEOUT_MS, closeQuietly(connection));
    socket.abort();
    return cause;
  }

  #connect(url: URL, signal: AbortSignal): Promise<ChannelModel> {
    const { tls, name, heartbeatSeconds = DEFAULT_HEARTBEAT_SECONDS } = this.options;
    if (!url.searchParams.has("heartbeat")) url.searchParams.set("heartbeat", String(heartbeatSeconds));
    const socketOptions = {
      ...tls,
      signal,
      noDelay: true,
      timeout: CONNECT_TIMEOUT_MS,
      clientProperties: { connection_name: name },
    };
    return connect(url.href, socketOptions as Parameters<typeof connect>[1]);
  }

  #report(status: Status): void {
    if (this.#status.state === "closed") return;
    this.#status = status;
    this.handlers.status?.(status);
  }
}

/** amqplib throws, rather than rejects, when the connection is closed already. */
async function closeQuietly(connection: ChannelModel): Promise<void> {
  await connection.close();
}

/** Names the cause and the node, and never the password. */
function explain(cause: unknown, url: URL): WarrenError {
  if (cause instanceof WarrenError) return cause;
  const text = messageOf(cause);
  const broker = `The broker at ${url.host}`;
  const user = url.username || "guest";
  if (/Handshake terminated by server: 403/.test(text)) {
    return new WarrenError("BROKER_REFUSED", `${broker} refused the user "${user}": check the user name and password`);
  }
  if (/Expected ConnectionOpenOk/.test(text)) {
    const vhost = url.pathname.slice(1) || "/";
    return new WarrenError("BROKER_REFUSED", `${broker} has no vhost "${vhost}" that the user "${user}" may open`);
  }
  if (/inequivalent arg .* for exchange/.test(text)) {
    return new WarrenError("EXCHANGE_MISMATCH", `${broker} has the exchange with other settings: ${text}`);
  }
  if (/ACCESS.REFUSED|PRECONDITION.FAILED - inequivalent|certificate/.test(text)) {
    return new WarrenError("BROKER_REFUSED", `${broker} cannot be used as configured: ${text}`);
  }
  return new WarrenError("BROKER_UNREACHABLE", `${broker} is out of reach: ${text}`);
}
