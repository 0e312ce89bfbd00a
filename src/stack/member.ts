import { startProgram, type Program, type ProgramOptions } from "./program";

/** A worker or the gateway of a stack: a program that can be started again at the same address. */
export class Member {
  #current?: Program;
  #starting?: Promise<Program>;

  constructor(private readonly options: ProgramOptions & { name: string }) {}

  get name(): string {
    return this.options.name;
  }

  /** The latest process. */
  get program(): Program {
    if (!this.#current) throw new Error(`${this.name} has not started`);
    return this.#current;
  }

  get pid(): number {
    return this.program.pid;
  }

  /** Starts a new process, and resolves when it is ready. */
  async start(): Promise<void> {
    this.#starting = startProgram(this.options);
    this.#current = await this.#starting;
  }

  /** SIGTERM, on which a worker drains. */
  async stop(): Promise<void> {
    await this.#current?.stop();
  }

  async restart(): Promise<void> {
    await this.stop();
    await this.start();
  }

  async kill(): Promise<void> {
    const program = await this.#starting?.catch(() => undefined);
    await program?.kill();
  }
}
