import { createServer } from "node:http";
import { affinityPath } from "../../adapters/routing/routing-key";
import { listen } from "../../src/program/listen";
import { startNginx } from "../../src/stack";
import { launchBrowser } from "../support/browser";
import { afterTest, clusterEnv, embedWorker, publisherOf, tokenFor } from "../support/worker";

/** A site of its own origin, whose page shows what its client hears. */
async function startSite(page: () => string): Promise<string> {
  const server = createServer((_, response) => response.setHeader("Content-Type", "text/html").end(page()));
  afterTest(() => server.close());
  return `http://127.0.0.1:${await listen(server, "127.0.0.1", 0, "PORT")}`;
}

test("a page of an allowed origin receives an event through NGINX, and another origin's cannot connect", async () => {
  const options = JSON.stringify({ path: affinityPath("acme"), auth: { token: await tokenFor() } });
  const html = () => `<output></output><script src="${nginx.url}/socket.io/socket.io.min.js"></script><script>
    const show = (text) => (document.querySelector("output").textContent = text);
    io("${nginx.url}", { ...${options}, transports: location.hash.slice(1).split(",") })
      .on("connect", () => show("connected"))
      .on("connect_error", () => show("refused"))
      .on("message", ({ text }) => show(text));
  </script>`;
  const [allowed, foreign] = [await startSite(html), await startSite(html)];
  const env = clusterEnv({ WORKER_NAME: "one", ALLOWED_ORIGINS: allowed });
  const { port } = await embedWorker(env);
  const nginx = await startNginx({ affinity: [{ name: "one", host: "127.0.0.1", port }] });
  afterTest(() => nginx.stop());
  const publisher = await publisherOf(env);
  const browser = await launchBrowser();
  afterTest(() => browser.close());

  for (const transports of ["polling,websocket", "polling", "websocket"]) {
    const page = await browser.newPage();
    await page.goto(`${allowed}/#${transports}`);
    await page.getByText("connected").waitFor();
    await publisher.to("acme/@ann").emit("message", { text: "héllo 🐇" });
    await page.getByText("héllo 🐇").waitFor();

    await page.goto(`${foreign}/#${transports}`);
    expect(await page.locator("output:not(:empty)").textContent()).toBe("refused");
    await page.close();
  }
});
