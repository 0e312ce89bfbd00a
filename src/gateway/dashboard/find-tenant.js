import { call } from "./api.js";
import { find, reasonOf } from "./dom.js";
import { markKey } from "./key-map.js";

/** @typedef {{ tenant: string, key: string, path: string, workers: string[] }} Placement */

const input = find("#tenant", HTMLInputElement);
input.addEventListener("input", () => void showPlacement());

/** The gateway does the hashing, so that there is one implementation of it. */
export async function showPlacement() {
  const tenant = input.value;
  const { key, text } = tenant ? await lookUp(tenant) : { key: undefined, text: "" };
  if (input.value !== tenant) return;
  markKey(key);
  const output = find("#placement", HTMLElement);
  if (output.textContent !== text) output.textContent = text;
}

/** @param {string} name */
async function lookUp(name) {
  try {
    /** @type {Placement} */
    const { tenant, key, path, workers } = await call(`placement?${new URLSearchParams({ tenant: name })}`);
    const where = workers.length > 0 ? `on ${workers.join(", ")}` : "which no worker has bound now";
    return { key, text: `${tenant} has the key ${key}, ${where}. Its clients connect to ${path}` };
  } catch (error) {
    return { key: undefined, text: reasonOf(error) };
  }
}
