import { affinityPath, routingKey } from "../../adapters/routing/routing-key";
import { open, stack, tileOf } from "../support/dashboard";
import { API_KEY, apiAt, message } from "../support/gateway";
import { afterTest, connectAs } from "../support/worker";

describe("the dashboard", () => {
  test("shows nothing without the right key", async () => {
    const page = await open("");
    const signIn = async (key: string) => {
      await page.getByLabel("API key").fill(key);
      await page.keyboard.press("Enter");
    };
    await signIn("wrong");
    await page.getByText("The API key is wrong").waitFor();
    expect(await page.content()).not.toContain("worker-1");

    await signIn(API_KEY);
    await page.getByRole("row", { name: "worker-1 ready" }).waitFor();
    expect(await page.locator(".key").count()).toBe(256);
    await page.getByText("Sign out").click();
    await page.reload();
    await page.getByLabel("API key").waitFor();
  });

  test("connects a real client through NGINX and publishes to it", async () => {
    const page = await open();
    await page.getByRole("button", { name: "Connect" }).click();
    await page.getByText(new RegExp(`Connected to worker-\\d on ${affinityPath("demo")}`)).waitFor();
    await page.getByLabel("Message").fill("<b>héllo</b>");
    await page.getByRole("button", { name: "Publish" }).click();
    await page.getByText('Received "<b>héllo</b>"').waitFor();
    expect(page.url()).not.toContain(API_KEY);
  });

  test("shows traffic, keeps a tenant's name as text, and fits a narrow screen", async () => {
    const tenant = `<img src=x onerror=alert(1)> ${"long".repeat(30)}`;
    await connectAs(stack.url, { tenant });
    const traffic = setInterval(() => apiAt(stack.gatewayUrl).call("/v1/publish", message(1, tenant)), 50);
    afterTest(() => clearInterval(traffic));
    const page = await open();
    await page.setViewportSize({ width: 360, height: 700 });

    await page.locator("#hot-tenants").getByText(tenant).waitFor();
    await page.locator("#copies").getByText("1.00", { exact: true }).waitFor();
    await page.getByLabel("Tenant or room").fill(`${tenant}/news`);
    await page.getByText(`${tenant} has the key ${routingKey(tenant)}, on worker-`).waitFor();
    expect(await tileOf(page, tenant).getAttribute("class")).toContain("found");
    expect(await page.locator("main img").count()).toBe(0);
    expect(await page.evaluate("document.documentElement.scrollWidth")).toBe(360);

    await Promise.all(stack.workers.map(({ url }) => connectAs(url, { tenant })));
    await tileOf(page, tenant).and(page.locator(".shared")).waitFor();
    await page.getByText("Lost affinity").waitFor();
  });
});
