/** @import { ClusterView, WorkerView } from "../cluster/view" */
import { colourOf } from "./colours.js";
import { element, find, formatNumber } from "./dom.js";

/** A worker that vanishes stays in the table this long, so that its going is seen. */
const SHOW_GONE_MS = 60_000;
const SHOWN_TENANTS = 8;
const byText = new Intl.Collator("en", { numeric: true }).compare;

/** @type {Map<string, { worker: WorkerView, seenAt: number }>} */
const known = new Map();

/** @param {WorkerView[]} workers */
export function showWorkers(workers) {
  // The palette's first colours are the easiest to tell apart, so they go to those who fill the map.
  for (const { name } of workers.toSorted((a, b) => b.keys.length - a.keys.length)) colourOf(name);

  const now = Date.now();
  for (const worker of workers) known.set(labelOf(worker), { worker, seenAt: now });
  for (const [label, { seenAt }] of known) if (now - seenAt > SHOW_GONE_MS) known.delete(label);
  const gone = [...known.values()].filter(({ seenAt }) => seenAt < now).map(({ worker }) => worker);
  const rows = [...workers, ...gone]
    .sort((a, b) => byText(labelOf(a), labelOf(b)))
    .map((worker) => workerRow(worker, gone.includes(worker)));
  find("#workers", HTMLElement).replaceChildren(...rows);
}

/** @param {WorkerView} worker */
function labelOf({ cell, name }) {
  return cell ? `${cell} / ${name}` : name;
}

/**
 * @param {WorkerView} worker
 * @param {boolean} isGone
 */
function workerRow(worker, isGone) {
  const swatch = element("i", "swatch");
  swatch.style.setProperty("--colour", colourOf(worker.name));
  const state = element("span", "badge");
  state.textContent = state.dataset.state = isGone ? "gone" : worker.state;
  const numbers = [worker.keys.length, worker.sockets, worker.away, worker.eventsPerSecond];
  return element(
    "tr",
    "",
    element("td", "", swatch, labelOf(worker)),
    element("td", "", state),
    ...numbers.map((value) => element("td", "number", isGone ? "–" : formatNumber(value))),
  );
}

/** @param {ClusterView} cluster */
export function showHotTenants({ hotTenants, keys }) {
  const hottest = hotTenants[0]?.eventsPerSecond || 1;
  const rows = hotTenants.slice(0, SHOWN_TENANTS).map(({ tenant, key, eventsPerSecond }) => {
    const name = element("bdi", "name", tenant);
    name.title = tenant;
    const bar = element("span", "bar");
    bar.style.setProperty("--share", `${(eventsPerSecond / hottest) * 100}%`);
    bar.style.setProperty("--colour", colourOf(keys.find((bound) => bound.key === key)?.workers[0]));
    return element(
      "li",
      "",
      name,
      element("code", "", key),
      bar,
      element("span", "number", formatNumber(eventsPerSecond)),
    );
  });
  find("#hot-tenants", HTMLElement).replaceChildren(...rows);
}

/** @param {{ code: string, message: string }[]} problems */
export function showProblems(problems) {
  const rows = problems.map(({ code, message }) => {
    const title = code.charAt(0) + code.slice(1).toLowerCase().replaceAll("_", " ");
    return element("li", "", element("b", "", title), " ", message);
  });
  find("#problems", HTMLElement).replaceChildren(...rows);
}
