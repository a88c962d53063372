// Keeps the page in step with the extender, and says so when it cannot.

import { showLive, showLost, showStale } from "./contact.js";
import { byId } from "./dom.js";
import { LONGEST_LIST, showLists } from "./lists.js";
import { nodeView } from "./node.js";
import { showNodes } from "./nodes.js";
import { go, onMove, place } from "./place.js";
import { podView } from "./pod.js";
import { showSupply } from "./supply.js";
import { fillView, viewRoute } from "./view.js";

const PERIOD = 2000;
const LONGEST_REST = 15000;
const PATIENCE = 8000;
const TYPING_PAUSE = 150;

const search = byId("search");
let limit = 6;
let timer;
let latest = 0;
let growing = null; // The list whose "Show more" was pressed, and how long it was.

async function ask(route, mayBeGone) {
  const reply = await fetch(`api/${route}`, { signal: AbortSignal.timeout(PATIENCE) });
  if (reply.status === 404 && mayBeGone) return null;
  if (!reply.ok) throw new Error(`it answered with HTTP ${reply.status}`);
  return reply.json();
}

async function refresh() {
  const [mine, began] = [++latest, performance.now()];
  const [q, route] = [place("q").trim().slice(0, search.maxLength), viewRoute()];
  try {
    const [fleet, map, matches, detail] = await Promise.all([
      ask(`fleet?${new URLSearchParams({ q, limit })}`),
      ask("map"),
      q ? ask(`search?${new URLSearchParams({ q })}`) : null,
      route && ask(route, true),
    ]);
    if (mine !== latest) return;
    // An extender that has not yet heard of any node must not pass for one with an empty fleet.
    if (!fleet.stale || map.name.length) draw(fleet, map, matches, route, detail);
    if (fleet.stale) showStale(fleet.stale, !byId("columns").hidden);
    else showLive();
  } catch (error) {
    if (mine !== latest) return;
    showLost(error);
  }
  // A tab that nobody looks at costs the extender nothing.
  if (document.hidden) return;
  // Explaining a gang on a large fleet can take a second, so it is not asked for again at once.
  const rest = place("pod") ? Math.min(LONGEST_REST, 10 * (performance.now() - began)) : 0;
  refreshIn(Math.max(PERIOD, rest));
}

function draw(fleet, map, matches, route, detail) {
  byId("columns").hidden = false;
  showSupply(fleet.resources);
  showLists(fleet, Boolean(matches));
  showNodes(map, matches, fleet);
  const found = matches?.marks[place("node")]?.positions ?? [];
  fillView(route, () => (place("node") ? nodeView(detail, found) : podView(detail)));
  growing?.list.querySelectorAll("li")[growing.length]?.focus();
  growing = null;
}

function refreshIn(delay) {
  latest++; // An answer that is on its way is to the old question.
  clearTimeout(timer);
  timer = setTimeout(refresh, delay);
}

function follow() {
  if (search.value !== place("q")) search.value = place("q");
  refreshIn(document.activeElement === search ? TYPING_PAUSE : 0);
}

search.addEventListener("input", () => go({ q: search.value }));
byId("columns").addEventListener("click", ({ target }) => {
  if (!target.matches("button.more")) return;
  const list = target.closest("section");
  growing = { list, length: list.querySelectorAll("li").length };
  limit = Math.min(LONGEST_LIST, limit * 6);
  refreshIn(0);
});
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === search || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  search.focus();
});
document.addEventListener("visibilitychange", () => document.hidden || refreshIn(0));
onMove(follow);
follow();
