import { Counter, Gauge, type Registry } from "prom-client";
import type { Server } from "socket.io";
import type { TokenIdentity, RevocationVerdict } from "../../adapters";
import type { RevocationChecker } from "../../adapters/internal/services";
import type { ClientSocket } from "./client";

/** What a worker asks the others about a token, while it has no word from Redis, which they may have. */
const QUESTION = "warren:is-revoked";
const RECHECK_INTERVAL_MS = 1000;
const RECHECKED_AT_ONCE = 100;

type Answer = (isRevoked: boolean) => void;

const isCertain = (verdict: RevocationVerdict): boolean => verdict === "revoked" || verdict === "valid";

/**
 * Keeps revoked tokens out of a worker. A token that is not known to be revoked gets in, since refusing it would turn an
 * outage of Redis into everyone's. If Redis has not confirmed that, its socket is checked again until Redis has.
 */
export class RevocationGuard {
  /** Sockets that were admitted unconfirmed, but are still in their handshake, which may yet fail. */
  readonly #arriving = new WeakSet<ClientSocket>();
  readonly #unconfirmed = new Set<ClientSocket>();
  readonly #admittedUnconfirmed: Counter;
  #isRechecking = false;

  constructor(
    private readonly io: Server,
    private readonly revocations: RevocationChecker | undefined,
    private readonly tokenOf: (socket: ClientSocket) => TokenIdentity,
    registry: Registry,
  ) {
    const [unconfirmed, registers] = [this.#unconfirmed, [registry]];
    this.#admittedUnconfirmed = new Counter({
      name: "warren_revocation_checks_failed_total",
      help: "Tokens accepted while Redis could not confirm that they are not revoked",
      registers,
    });
    const waiting: Gauge = new Gauge({
      name: "warren_sockets_unconfirmed",
      help: "Sockets whose token will be checked for revocation again once Redis answers",
      registers,
      collect: () => waiting.set(unconfirmed.size),
    });
    io.on(QUESTION, (token: TokenIdentity | undefined, answer: unknown) => {
      if (token && typeof answer === "function") (answer as Answer)(revocations?.isRevokedInCopy(token) ?? false);
    });
    if (!revocations) return;

    io.on("connection", (socket: ClientSocket) => this.#arriving.delete(socket) && unconfirmed.add(socket));
    const timer = setInterval(() => void this.#recheck(revocations), RECHECK_INTERVAL_MS).unref();
    io.httpServer.once("close", () => clearInterval(timer));
  }

  async isRevoked(socket: ClientSocket, token: TokenIdentity): Promise<boolean> {
    const verdict = (await this.revocations?.check(token)) ?? "valid";
    if (isCertain(verdict)) return verdict === "revoked";
    if (await this.#isRevokedElsewhere(token)) return true;
    this.#admittedUnconfirmed.inc();
    (socket.connected ? this.#unconfirmed : this.#arriving).add(socket);
    return false;
  }

  /** The answers that have come count, even if another worker has given none. */
  #isRevokedElsewhere({ tenant, sub, iat }: TokenIdentity): Promise<boolean> {
    return new Promise((resolve) => {
      this.io.serverSideEmit(QUESTION, { tenant, sub, iat }, (_error: unknown, answers?: unknown[]) =>
        resolve(answers?.includes(true) ?? false),
      );
    });
  }

  /** Stops at the first page of which nothing was settled, so that an outage costs little however many sockets wait. */
  async #recheck(revocations: RevocationChecker): Promise<void> {
    for (const socket of this.#unconfirmed) if (!socket.connected) this.#unconfirmed.delete(socket);
    if (this.#isRechecking) return;
    this.#isRechecking = true;
    const sockets = [...this.#unconfirmed];
    while (sockets.length > 0) {
      const page = sockets.splice(0, RECHECKED_AT_ONCE);
      const settled = await Promise.all(page.map((socket) => this.#settle(socket, revocations)));
      if (!settled.includes(true)) break;
    }
    this.#isRechecking = false;
  }

  async #settle(socket: ClientSocket, revocations: RevocationChecker): Promise<boolean> {
    const token = this.tokenOf(socket);
    const verdict = await revocations.check(token);
    // The verdict on a token that has been replaced meanwhile says nothing of the new one.
    const isSettled = isCertain(verdict) && token === this.tokenOf(socket);
    // One that stays goes to the end, so that the users of a failed shard do not hold up the rest.
    this.#unconfirmed.delete(socket);
    if (!isSettled) this.#unconfirmed.add(socket);
    else if (verdict === "revoked") socket.disconnect(true);
    return isSettled;
  }
}
