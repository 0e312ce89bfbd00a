// Importing this gives a test file a stack of two workers, and a browser.
import type { Browser, Page } from "playwright-core";
import { routingKey } from "../../adapters/routing/routing-key";
import { type Stack, startStack } from "../../src/stack";
import { launchBrowser } from "./browser";
import { API_KEY } from "./gateway";
import { amqpUrl, redisUrl, uniqueExchange } from "./services";
import { afterTest, JWT_SECRET } from "./worker";

export let stack: Stack;
let browser: Browser;

beforeAll(async () => {
  const env = { AMQP_EXCHANGE: uniqueExchange(), API_KEY, JWT_SECRET, UNBIND_DELAY_MS: "200" };
  [stack, browser] = await Promise.all([
    startStack({ workers: 2, legacy: 0, amqpUrl: amqpUrl(), redisUrl: redisUrl(), env }),
    launchBrowser(),
  ]);
});

afterAll(() => Promise.all([browser?.close(), stack?.stop()]));

/** Fails the test if the page throws, breaks its content security policy, or fetches from elsewhere. */
export async function open(fragment = `#key=${API_KEY}`): Promise<Page> {
  const page = await browser.newPage();
  const faults: string[] = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (entry) => /Content Security Policy/i.test(entry.text()) && faults.push(entry.text()));
  page.on("request", (request) => request.url().startsWith(stack.gatewayUrl) || faults.push(request.url()));
  afterTest(async () => {
    await page.close();
    expect(faults).toEqual([]);
  });
  await page.goto(`${stack.gatewayUrl}/${fragment}`);
  return page;
}

export const tileOf = (page: Page, tenant: string) => page.locator(`[data-key="${routingKey(tenant)}"]`);
