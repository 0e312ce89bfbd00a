import type { Browser, Page } from "playwright-core";
import { PACKAGE_ROOT } from "../src/package-root";
import { type Stack, startStack } from "../src/stack";
import { Child } from "../src/stack/child";
import { launchBrowser } from "./support/browser";
import { amqpUrl, redisUrl, uniqueExchange } from "./support/services";
import { until } from "./support/wait";
import { afterTest } from "./support/worker";

let browser: Browser;
beforeAll(async () => void (browser = await launchBrowser()));
afterAll(() => browser?.close());

async function stackWith(settings = {}, workers = 1): Promise<Stack> {
  const env = { AMQP_EXCHANGE: uniqueExchange(), ...settings };
  const stack = await startStack({ workers, legacy: 1, amqpUrl: amqpUrl(), redisUrl: redisUrl(), env });
  afterTest(() => stack.stop());
  return stack;
}

/** The README's command. */
function runBackend({ url, gatewayUrl, apiKey }: Stack, settings = {}): Child {
  const env = { ...process.env, API_KEY: apiKey, WARREN_URL: url, GATEWAY_URL: gatewayUrl, PORT: "0", ...settings };
  const backend = new Child({ name: "chat", command: "npm", args: ["run", "example:chat"], env, cwd: PACKAGE_ROOT });
  afterTest(() => backend.kill());
  return backend;
}

async function startChat(stack: Stack) {
  const backend = runBackend(stack);
  await backend.waitUntil(() => backend.output().includes("two windows"));
  const url = /Open (\S+)/.exec(backend.output())![1];

  /** Fails the test if the page throws, or fetches from anywhere but its backend and Warren. */
  async function join(name: string, role: string, prepare?: (page: Page) => Promise<unknown>) {
    const page = await browser.newPage();
    const faults: string[] = [];
    page.on("pageerror", (error) => faults.push(error.message));
    page.on("request", (sent) => [url, stack.url].includes(new URL(sent.url()).origin) || faults.push(sent.url()));
    afterTest(async () => {
      await page.close();
      expect(faults).toEqual([]);
    });
    await prepare?.(page);
    await page.goto(url);
    await page.getByLabel("Name").fill(name);
    await page.getByLabel("Role").selectOption(role);
    await page.getByRole("button", { name: "Join" }).click();
    await page.locator("#members .name").getByText(name, { exact: true }).waitFor();
    return page;
  }
  return { url, join };
}

const MEMBERS = "#members .name";
const MESSAGES = "#messages .text";

const numbered = (prefix: string, count: number) => Array.from({ length: count }, (_, index) => `${prefix} ${index}`);
const press = (page: Page, name: string) => page.getByRole("button", { name }).click();
const workerOf = async (page: Page) => (await page.getByRole("status").innerText()).split(" ").at(-1);
const hasStatus = (page: Page, text: string) => page.getByRole("status").getByText(text).waitFor();

async function say(page: Page, ...texts: string[]): Promise<void> {
  for (const text of texts) {
    await page.getByLabel("Message").fill(text);
    await page.keyboard.press("Enter");
  }
}

async function shows(page: Page, selector: string, expected: string[]): Promise<void> {
  const texts = () => page.locator(selector).allTextContents();
  // On a timeout, the comparison below says more than the wait's error.
  await until(async () => JSON.stringify(await texts()) === JSON.stringify(expected)).catch(() => {});
  expect(await texts()).toEqual(expected);
}

describe("the support chat", () => {
  test("shows members, typing and messages across workers, and keeps markup as text", async () => {
    const { join } = await startChat(await stackWith({ PRESENCE_GRACE_MS: "200" }));
    const [name, text] = ["<img src=x onerror=alert(1)>", '<b>hi</b> &amp; <script>throw "run"</script> 🐇'];
    const agent = await join("Sam", "agent");
    const customer = await join(name, "customer");
    expect([await workerOf(agent), await workerOf(customer)]).toEqual(["legacy-1", "worker-1"]);
    for (const page of [agent, customer]) await shows(page, MEMBERS, [name, "Sam"]);
    await shows(customer, "#members .badge", ["agent"]);

    // A hint is volatile, so it takes more than one key to be sure of it.
    await until(async () => {
      await customer.getByLabel("Message").press("a");
      return (await agent.locator("#typing").textContent()) === `${name} is typing…`;
    });
    await say(customer, text);
    const secondTab = await join("Sam", "agent");
    for (const page of [customer, agent, secondTab]) {
      await shows(page, MESSAGES, [text]);
      await shows(page, MEMBERS, [name, "Sam"]);
      expect(await page.locator("body :is(img, b, script)").count()).toBe(0);
    }
    await shows(secondTab, "#messages .name", [name]);
    await shows(agent, "#typing", [""]);

    await customer.close();
    await shows(agent, MEMBERS, ["Sam"]);
  });

  test("loads history in pages, below which live messages go on", async () => {
    const { join } = await startChat(await stackWith());
    const texts = numbered("old", 45);
    const customer = await join("Kim", "customer");
    await say(customer, ...texts);
    await shows(customer, MESSAGES, texts);

    const agent = await join("Sam", "agent");
    await shows(agent, MESSAGES, texts.slice(-20));
    await say(customer, "new");
    await press(agent, "Load older");
    await shows(agent, MESSAGES, [...texts.slice(-40), "new"]);
    await press(agent, "Load older");
    await shows(agent, MESSAGES, [...texts, "new"]);
    expect(await agent.locator("#older").isHidden()).toBe(true);
  });

  test("misses and doubles nothing when a user's worker is killed", async () => {
    const stack = await stackWith({}, 2);
    const { join } = await startChat(stack);
    const [customer, agent] = [await join("Kim", "customer"), await join("Sam", "agent")];
    const home = await workerOf(customer);
    expect([home, await workerOf(agent)]).toEqual([expect.stringMatching(/^worker-/), "legacy-1"]);
    await say(agent, "before");
    await shows(customer, MESSAGES, ["before"]);
    await shows(agent, MEMBERS, ["Kim", "Sam"]);

    // Frozen first, so that messages in both directions are certain to be under way when it dies.
    const worker = stack.workers.find(({ name }) => name === home)!;
    worker.program.signal("SIGSTOP");
    const missed = numbered("missed", 3);
    await say(agent, ...missed);
    await shows(agent, MESSAGES, ["before", ...missed]);
    await say(customer, "unanswered");
    await worker.kill();

    await hasStatus(customer, "Resumed on");
    expect(await workerOf(customer)).not.toBe(home);
    await shows(agent, MESSAGES, ["before", ...missed, "unanswered"]);
    await say(agent, "after");
    await join("Lee", "customer");
    for (const page of [customer, agent]) {
      await shows(page, MESSAGES, ["before", ...missed, "unanswered", "after"]);
      await shows(page, MEMBERS, ["Kim", "Lee", "Sam"]);
    }
  });

  test.each([
    ["resumes", {}, "Resumed on"],
    ["cannot resume", { RECOVERY: "false" }, "Connected to"],
  ])("catches up a user who was offline and %s", async (_, settings, status) => {
    const { join } = await startChat(await stackWith(settings));
    const [customer, agent] = [await join("Kim", "customer"), await join("Sam", "agent")];
    await say(agent, "before");
    await shows(customer, MESSAGES, ["before"]);

    await press(customer, "Go offline");
    await hasStatus(customer, "Offline");
    // More than a page of history.
    const missed = numbered("missed", 22);
    await say(agent, ...missed);
    await say(customer, "written offline");
    await shows(agent, MESSAGES, ["before", ...missed]);
    await join("Lee", "agent");
    await press(customer, "Go online");

    await hasStatus(customer, status);
    for (const page of [customer, agent]) {
      await shows(page, MESSAGES, ["before", ...missed, "written offline"]);
      await shows(page, MEMBERS, ["Kim", "Lee", "Sam"]);
    }
    await shows(customer, "#outbox li", []);
  });

  test("shows a message once that was sent again because its ack was lost", async () => {
    const stack = await stackWith();
    const { join } = await startChat(stack);
    let hasLostAck = false;
    const loseFirstAck = (page: Page) =>
      page.routeWebSocket(/socket\.io/, (client) => {
        client.connectToServer().onMessage((packet) => {
          if (hasLostAck || !/^43\d+\[\{"ok":true,"id"/.test(String(packet))) return client.send(packet);
          hasLostAck = true;
          void client.close();
        });
      });
    const [customer, agent] = [await join("Kim", "customer", loseFirstAck), await join("Sam", "agent")];

    // Until the client has upgraded to a WebSocket, its acks take another way.
    const texts: string[] = [];
    await until(async () => {
      texts.push(`message ${texts.length}`);
      await say(customer, texts.at(-1)!);
      await shows(customer, "#outbox li", []);
      return hasLostAck;
    });

    const headers = { authorization: `Bearer ${stack.apiKey}` };
    const history = await fetch(`${stack.gatewayUrl}/v1/history?room=acme/support`, { headers });
    expect((await history.json()).events).toHaveLength(texts.length + 1);
    await say(customer, "last");
    for (const page of [customer, agent, await join("Lee", "agent")]) await shows(page, MESSAGES, [...texts, "last"]);
  });

  test("has a backend that says what is wrong", async () => {
    const stack = await stackWith();
    const { url } = await startChat(stack);
    const signIn = async (query: string) => {
      const response = await fetch(`${url}/sign-in?${query}`, { method: "POST" });
      return `${response.status} ${(await response.json()).error}`;
    };
    const failedStart = async (settings: object) => {
      const backend = runBackend(stack, settings);
      expect((await backend.exited).code).toBe(1);
      return backend.output();
    };

    expect(await signIn("name=+&role=agent")).toMatch(/^400 A name has/);
    expect(await signIn("name=Kim&role=owner")).toMatch(/^400 The role must be/);
    expect((await fetch(`${url}/server.mjs`)).status).toBe(404);
    expect(await failedStart({ API_KEY: "" })).toContain("Set API_KEY");
    expect(await failedStart({ API_KEY: "wrong" })).toContain("refuses API_KEY");
    expect(await failedStart({ PORT: new URL(url).port })).toContain("already in use");
    await stack.gateway.kill();
    expect(await signIn("name=Kim&role=agent")).toMatch(/^502 No gateway answers/);
  });
});
