// Keeps the page as the server would draw it now, without disturbing whoever is using it.
import { Idiomorph } from "./vendor/idiomorph.js";

const PERIOD_MS = 1500;
const SOON_MS = 200;
const PATIENCE_MS = 90_000;
const main = document.getElementById("main");
const drawnFrom = new WeakMap();
// Ticked boxes, whose rows may leave the screen before they are compared.
const ticked = new Map();
let lastText = "";
let latest = 0;
let holds = 0;

async function draw(isStale) {
  for (const element of main.querySelectorAll("[data-widget]")) {
    const { widget, json } = element.dataset;
    if (!isStale && drawnFrom.get(element) === json) continue;
    drawnFrom.set(element, json);
    await import(`./${widget}.js`).then(({ draw }) => draw(element, JSON.parse(json))).catch(reportError);
  }
}

export const drawAll = () => draw(true);

function mayChange(old, next) {
  if (old.dataset?.widget && old.dataset.widget === next.dataset?.widget) {
    old.dataset.json = next.dataset.json;
    old.ariaLabel = next.ariaLabel;
    return false;
  }
  if (old.options && next.options && old.innerHTML !== next.innerHTML) {
    const { value } = old;
    old.replaceChildren(...next.cloneNode(true).childNodes);
    old.selectedIndex = Math.max(0, [...old.options].findIndex((option) => option.value === value));
  }
  const isUsers = old.matches?.("output, input, textarea, select") && old.type !== "hidden";
  return !(isUsers && old.id === next.id && old.name === next.name && (old.type !== "checkbox" || old.value === next.value));
}

export async function refresh() {
  const turn = ++latest;
  const answer = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) }).catch(() => null);
  const text = answer?.status !== 401 && (await answer?.text().catch(() => null));
  document.getElementById("offline").hidden = Boolean(text);
  if (!text || turn !== latest || holds > 0 || text === lastText) return;
  lastText = text;
  const next = new DOMParser().parseFromString(text, "text/html").getElementById("main");
  if (!next) return;
  Idiomorph.morph(main, [...next.childNodes], {
    morphStyle: "innerHTML",
    callbacks: { beforeNodeMorphed: mayChange, beforeAttributeUpdated: (name) => name !== "aria-busy" },
  });
  for (const box of main.querySelectorAll("input[form=compare]")) box.checked ||= ticked.has(box.value);
  await draw(false);
}

// Stops updates until the function that it gives is called.
export function hold() {
  holds += 1;
  return () => (holds -= 1);
}

// Shows another view of this page, without losing the place in it.
export function go(url) {
  history.pushState(null, "", url);
  return refresh();
}

export async function follow() {
  while ("live" in main.dataset) {
    await new Promise((wake) => setTimeout(wake, main.querySelector("[data-pending]") ? SOON_MS : PERIOD_MS));
    const isFree = getSelection().isCollapsed;
    document.getElementById("paused").hidden = isFree;
    if (!document.hidden && holds === 0 && isFree) await refresh().catch(reportError);
  }
}

addEventListener("popstate", refresh);

// Another tab has been given the token of a new engine.
addEventListener("storage", ({ key }) => key === "prefix" && "live" in main.dataset && location.reload());

main.addEventListener("change", ({ target: { form, checked, name, value } }) => {
  if (form?.id === "compare") ticked[checked ? "set" : "delete"](value, name);
});

main.addEventListener("formdata", ({ target, formData }) => {
  for (const [value, name] of target.id === "compare" ? ticked : []) {
    if (!formData.getAll(name).includes(value)) formData.append(name, value);
  }
});

main.addEventListener("click", async (event) => {
  const link = event.target.closest("a[data-stay]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const revealed = link.dataset.reveals;
  await go(link.getAttribute("href"));
  if (revealed) document.getElementById(revealed).scrollIntoView({ block: "nearest" });
});

main.addEventListener("submit", (event) => {
  const form = event.target;
  if (!("stay" in form.dataset)) return;
  event.preventDefault();
  const url = new URL(location);
  const adds = "adds" in form.dataset;
  url.searchParams.delete("page");
  for (const [name, value] of new FormData(form)) url.searchParams[adds ? "append" : "set"](name, value);
  if (adds) form.reset();
  go(url);
});
