import { WebSocket } from "ws";
import { nextEvent } from "./wait";
import { afterTest } from "./worker";

export type RawSocket = WebSocket & { texts: string[]; closed: Promise<unknown> };

/** A WebSocket that Engine.IO has opened, for packets that no stock client would send. */
export async function openRaw(url: string, query = "EIO=4"): Promise<RawSocket> {
  const socket = new WebSocket(`${url}/socket.io/?transport=websocket&${query}`) as RawSocket;
  afterTest(() => socket.terminate());
  socket.texts = [];
  socket.closed = new Promise((resolve) => socket.on("close", resolve));
  socket.on("error", () => undefined).on("message", (data) => socket.texts.push(String(data).slice(0, 200)));
  await nextEvent(socket, query.includes("sid=") ? "open" : "message");
  return socket;
}

/** The same, in the main namespace. */
export async function joinRaw(url: string, auth: object = {}): Promise<RawSocket> {
  const socket = await openRaw(url);
  socket.send(`40${JSON.stringify(auth)}`);
  await nextEvent(socket, "message");
  expect(socket.texts[1]).toMatch(/^40/);
  return socket;
}

/** Resolves with whether the connection is still open, once the server has read all that was sent on it. */
export function isOpenOnceRead(socket: RawSocket): Promise<boolean> {
  if (socket.readyState === socket.OPEN) socket.ping();
  const answered = new Promise<boolean>((resolve) => socket.once("pong", () => resolve(true)));
  return Promise.race([answered, socket.closed.then(() => false)]);
}

/** A polling session that fetches what it is sent only when it is told to. */
export async function openPolling(url: string, query = "EIO=4") {
  const base = `${url}/socket.io/?transport=polling&${query}`;
  const sid = /"sid":"([^"]+)"/.exec(await (await fetch(base)).text())![1];
  const address = `${base}&sid=${sid}`;
  return {
    sid,
    address,
    poll: async () => (await fetch(address)).text(),
    /** Resolves with whether the session was still known. */
    post: (body: string) =>
      fetch(address, { method: "POST", body }).then(
        async (response) => (await response.text(), response.ok),
        () => false,
      ),
  };
}

/** JSON of about this length, which takes twenty times that or more once it is parsed. */
export const emptyObjects = (bytes: number) => `[${"{},".repeat(Math.floor(bytes / 3))}{}]`;
export const nestedArrays = (bytes: number) =>
  `[${`${"[".repeat(50)}${"]".repeat(50)},`.repeat(Math.floor(bytes / 101))}0]`;
/** V8 gives an object whose key is a number room for all the numbers below it. */
export const numberedKeys = (bytes: number) =>
  `[${`${'{"34":'.repeat(50)}0${"}".repeat(50)},`.repeat(Math.floor(bytes / 352))}0]`;
