// Keeps the page in step with the extender, and says so when it cannot.

import { chosenNode, showDetail } from "./detail.js";
import { byId, fill } from "./dom.js";
import { LONGEST_LIST, showLists } from "./lists.js";
import { rewind, showNodes, showOthers } from "./nodes.js";
import { showSupply } from "./supply.js";

const PERIOD = 2000;
const PATIENCE = 8000;
const TYPING_PAUSE = 150;

const search = byId("search");
let limit = 6;
let timer;
let latest = 0;
let heardAt = null;

async function ask(path, query) {
  const url = query ? `api/${path}?${new URLSearchParams(query)}` : `api/${path}`;
  const reply = await fetch(url, { signal: AbortSignal.timeout(PATIENCE) });
  if (reply.status === 404 && path.startsWith("nodes/")) return null;
  if (!reply.ok) throw new Error(`it answered with HTTP ${reply.status}`);
  return reply.json();
}

async function refresh() {
  const mine = ++latest;
  const [q, node] = [search.value.trim(), chosenNode()];
  try {
    const [fleet, map, matches, detail] = await Promise.all([
      ask("fleet", { q, limit }),
      ask("map"),
      q && ask("search", { q }),
      node && ask(`nodes/${encodeURIComponent(node)}`),
    ]);
    if (mine !== latest) return;
    showSupply(fleet.resources);
    showLists(fleet, Boolean(q));
    showOthers(fleet.node_counts);
    showNodes(map, q ? matches.nodes : null);
    showDetail(node, detail);
    showContact(null);
  } catch (error) {
    if (mine !== latest) return;
    showContact(error);
  }
  // A tab that nobody looks at costs the extender nothing.
  if (!document.hidden) refreshIn(PERIOD);
}

function refreshIn(delay) {
  clearTimeout(timer);
  timer = setTimeout(refresh, delay);
}

function showContact(error) {
  if (!error) heardAt = new Date();
  document.body.classList.toggle("lost", Boolean(error));
  fill(byId("contact"), error ? "No contact" : "Live");
  byId("lost").hidden = !error;
  if (!error) return;
  const age = heardAt ? `This is the fleet as of ${heardAt.toLocaleTimeString()}. ` : "";
  fill(byId("lost"), `Lost contact with fabricfit (${error.message}). ${age}Trying again.`);
}

search.addEventListener("input", () => {
  rewind();
  refreshIn(TYPING_PAUSE);
});
byId("columns").addEventListener("click", ({ target }) => {
  if (!target.matches("button.more")) return;
  limit = Math.min(LONGEST_LIST, limit * 6);
  refreshIn(0);
});
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === search || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  search.focus();
});
addEventListener("hashchange", () => refreshIn(0));
document.addEventListener("visibilitychange", () => document.hidden || refreshIn(0));
refresh();
