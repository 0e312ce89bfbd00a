import { planInstall, SERVICES, type Machine } from "../../src/stack/system-packages";

const plan = (machine: Partial<Machine>, missing = SERVICES) =>
  planInstall(missing, { manager: "apt", root: false, ci: false, terminal: false, ...machine });

test.each([
  [{ terminal: true }, "ask"],
  [{ terminal: true, root: true }, "ask"],
  [{ root: true }, "implied"],
  [{ ci: true }, "implied"],
  [{}, "refuse"],
])("on a machine with %j, consent is %s", (machine, consent) => {
  expect(plan(machine).consent).toBe(consent);
});

test("it installs only what is missing, with sudo unless it is root or uses Homebrew", () => {
  const script = expect.stringMatching(/scripts\/apt-install\.sh$/);
  expect(plan({}, SERVICES.slice(1)).command).toEqual(["sudo", "sh", script, "redis-server", "nginx"]);
  expect(plan({ root: true }, SERVICES.slice(2)).command).toEqual(["sh", script, "nginx"]);
  expect(plan({ manager: "brew" }).command).toEqual(["brew", "install", "rabbitmq", "redis", "nginx"]);
});

test("without a package manager that it knows, it names what to install", () => {
  expect(() => plan({ manager: undefined })).toThrow("Install RabbitMQ, Redis, NGINX");
});
