import { spawnSync } from "node:child_process";
import { join } from "node:path";
import { createInterface } from "node:readline/promises";
import { PACKAGE_ROOT } from "../package-root";
import { hasBinary } from "./binaries";
import { shellLine } from "../program/shell-line";

/** A program or library that comes from the system's package manager. */
export interface Requirement {
  name: string;
  isPresent(): boolean;
  apt: string[];
  /** Homebrew's formulae, or what to do where it has none. */
  brew: string[] | { advice: string };
}

export const SERVICES: Requirement[] = [
  {
    name: "RabbitMQ",
    // A broker chosen by the setting is not ours to install; starting it reports a wrong path.
    isPresent: () => Boolean(process.env.WARREN_RABBITMQ_SERVER) || hasBinary("rabbitmq-server"),
    apt: ["rabbitmq-server"],
    brew: ["rabbitmq"],
  },
  { name: "Redis", isPresent: () => hasBinary("redis-server"), apt: ["redis-server"], brew: ["redis"] },
  { name: "NGINX", isPresent: () => hasBinary("nginx"), apt: ["nginx"], brew: ["nginx"] },
];

/** What decides whether and how to install. */
export interface Machine {
  manager?: "apt" | "brew";
  root: boolean;
  ci: boolean;
  terminal: boolean;
}

export interface InstallPlan {
  command: string[];
  /** `"refuse"` when nobody can be asked and nothing implies consent. */
  consent: "ask" | "implied" | "refuse";
}

export function planInstall(missing: Requirement[], { manager, root, ci, terminal }: Machine): InstallPlan {
  const consent = terminal && !ci ? "ask" : root || ci ? "implied" : "refuse";
  if (manager === "apt") {
    const script = ["sh", join(PACKAGE_ROOT, "scripts/apt-install.sh"), ...missing.flatMap(({ apt }) => apt)];
    return { consent, command: root ? script : ["sudo", ...script] };
  }
  if (manager === undefined) {
    throw new Error(`Found neither apt nor Homebrew. Install ${namesOf(missing)}, and run this again.`);
  }
  const formulae = missing.flatMap(({ brew }) => (Array.isArray(brew) ? brew : []));
  if (formulae.length > 0) return { consent, command: ["brew", "install", ...formulae] };
  const advice = missing.flatMap(({ name, brew }) => ("advice" in brew ? [`  ${name}: ${brew.advice}`] : []));
  throw new Error(`Homebrew cannot install these:\n${advice.join("\n")}`);
}

/** Installs what is missing, with consent, and starts no system service. Rejects with the command if it may not. */
export async function ensureInstalled(requirements: Requirement[]): Promise<void> {
  const findMissing = () => requirements.filter((requirement) => !requirement.isPresent());
  const missing = findMissing();
  if (missing.length === 0) return;

  const { command, consent } = planInstall(missing, thisMachine());
  const shown = shellLine(command);
  process.stderr.write(
    `Missing: ${namesOf(missing)}. This installs what is missing and starts no system service:\n\n  ${shown}\n\n`,
  );
  if (consent === "refuse" || (consent === "ask" && !(await agrees("Run it now?")))) {
    throw new Error("Nothing was installed. Run the command above, then try again.");
  }

  const { status, error } = spawnSync(command[0]!, command.slice(1), { stdio: ["inherit", process.stderr, "inherit"] });
  if (status !== 0) throw new Error(`The installation failed: ${error?.message ?? `exit code ${status}`}`);
  const left = findMissing();
  if (left.length > 0) throw new Error(`Still missing after the installation: ${namesOf(left)}`);
}

function thisMachine(): Machine {
  const hasApt = process.platform === "linux" && hasBinary("apt-get");
  return {
    manager: hasApt ? "apt" : hasBinary("brew") ? "brew" : undefined,
    root: process.getuid?.() === 0,
    ci: !["", "0", "false"].includes(process.env.CI?.toLowerCase() ?? ""),
    terminal: Boolean(process.stdin.isTTY && process.stderr.isTTY),
  };
}

async function agrees(question: string): Promise<boolean> {
  const prompt = createInterface({ input: process.stdin, output: process.stderr });
  // Ctrl-C and Ctrl-D close the prompt, and both mean no.
  const closed = new Promise<string>((resolve) => prompt.once("close", () => resolve("no")));
  const answer = await Promise.race([prompt.question(`${question} [Y/n] `).catch(() => "no"), closed]);
  prompt.close();
  return /^(y(es)?)?$/i.test(answer.trim());
}

function namesOf(requirements: Requirement[]): string {
  return requirements.map(({ name }) => name).join(", ");
}
