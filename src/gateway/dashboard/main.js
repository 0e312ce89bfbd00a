/** @import { ClusterView } from "../cluster/view" */
import { apiKey, call, WrongKeyError } from "./api.js";
import { find, reasonOf } from "./dom.js";
import { showFigures } from "./figures.js";
import { showPlacement } from "./find-tenant.js";
import { showKeys } from "./key-map.js";
import { showHotTenants, showProblems, showWorkers } from "./lists.js";
import { stopTrying, suggestOrigin } from "./try-it.js";

/** Workers report once a second. */
const REFRESH_INTERVAL_MS = 1000;

const signIn = find("#sign-in", HTMLFormElement);
const signOut = find("#sign-out", HTMLButtonElement);
const health = find("#health", HTMLElement);
const page = find("#cluster", HTMLElement);
let refreshing = false;

signIn.addEventListener("submit", (event) => {
  event.preventDefault();
  apiKey.set(find("#api-key", HTMLInputElement).value);
  signIn.reset();
  void refresh();
});
signOut.addEventListener("click", () => askForKey(""));
addEventListener("hashchange", takeKeyFromAddress);

takeKeyFromAddress();
if (apiKey.get() === null) askForKey("");
setInterval(() => void refresh(), REFRESH_INTERVAL_MS);
void refresh();

/** `/#key=...` signs in. A fragment reaches no server, and is taken out of the address at once. */
function takeKeyFromAddress() {
  // A base64 key may hold "+", which would be read as a space.
  const key = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")).get("key");
  if (key === null) return;
  apiKey.set(key);
  history.replaceState(null, "", location.pathname);
}

async function refresh() {
  if (refreshing || apiKey.get() === null) return;
  refreshing = true;
  try {
    /** @type {ClusterView} */
    const cluster = await call("cluster");
    if (apiKey.get() !== null) show(cluster);
  } catch (error) {
    if (error instanceof WrongKeyError) askForKey(error.message);
    else if (apiKey.get() !== null) showOutage(reasonOf(error));
  } finally {
    refreshing = false;
  }
}

/** @param {ClusterView} cluster */
function show(cluster) {
  const count = cluster.problems.length;
  showHealth(count === 0 ? "ready" : "troubled", count === 0 ? "Healthy" : `${count} problem${count > 1 ? "s" : ""}`);
  showProblems(cluster.problems);
  showFigures(cluster);
  showWorkers(cluster.workers);
  showKeys(cluster.keys);
  showHotTenants(cluster);
  suggestOrigin(cluster.gateway.publicUrl);
  void showPlacement();
}

/** @param {string} reason */
function showOutage(reason) {
  showHealth("gone", "No contact");
  showProblems([{ code: "GATEWAY_UNREACHABLE", message: `What is shown is out of date. ${reason}` }]);
}

/**
 * @param {"ready" | "troubled" | "gone"} state
 * @param {string} text
 */
function showHealth(state, text) {
  health.dataset.state = state;
  if (health.textContent !== text) health.textContent = text;
  page.classList.toggle("stale", state === "gone");
  setSignedIn(true);
}

/** @param {string} reason */
function askForKey(reason) {
  apiKey.forget();
  stopTrying();
  setSignedIn(false);
  find("#sign-in-error", HTMLElement).textContent = reason;
  find("#api-key", HTMLInputElement).focus();
}

/** @param {boolean} isSignedIn */
function setSignedIn(isSignedIn) {
  signIn.hidden = isSignedIn;
  page.hidden = health.hidden = signOut.hidden = !isSignedIn;
}
