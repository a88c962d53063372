// The fleet map: filters, the overview, and the nodes a page at a time.

import { byId, element, fill, nodeLink, number } from "./dom.js";
import { STATES, board, describe, key } from "./gpus.js";
import { showOverview } from "./overview.js";

const PAGE = 36;
const FILTERS = {
  All: () => true,
  "Needs attention": (shape) => shape.urgency > 0,
  Fragmented: (shape) => shape.fragmented,
  Idle: (shape) => shape.free > 0 && shape.free === shape.cells.length,
};
const byName = new Intl.Collator("en", { numeric: true }).compare;

let found = [];
let searching = false;
let filter = "All";
let page = 0;

/** `matches` names the nodes that a search found, or is null if there is no search. */
export function showNodes(map, matches) {
  const wanted = matches && new Set(matches);
  searching = Boolean(wanted);
  found = map.name
    .map((name, i) => ({ name, domain: map.domain[i] ?? "", shape: map.shapes[map.shape[i]] }))
    .filter((node) => !wanted || wanted.has(node.name))
    .sort((a, b) => byName(a.domain, b.domain) || byName(a.name, b.name));
  render();
}

export function showOthers({ closed, unmanaged }) {
  const parts = [
    closed.no_topology && `${number(closed.no_topology)} with no topology`,
    unmanaged && `${number(unmanaged)} that fabricfit does not manage`,
  ].filter(Boolean);
  fill(byId("others"), parts.length > 0 && `Nodes not shown: ${parts.join(", and ")}.`);
}

export function rewind() {
  page = 0;
}

function render() {
  const nodes = found.filter((node) => FILTERS[filter](node.shape));
  const paged = nodes.length > PAGE;
  showOverview(paged ? [...nodes] : []);
  if (paged) nodes.sort((a, b) => b.shape.urgency - a.shape.urgency);

  page = Math.max(0, Math.min(page, Math.ceil(nodes.length / PAGE) - 1));
  const [first, last] = [page * PAGE, Math.min(nodes.length, (page + 1) * PAGE)];
  fill(byId("cards"), nodes.length ? nodes.slice(first, last).map(card) : nothing());

  byId("pager").hidden = !paged;
  const range = `${number(first + 1)} to ${number(last)} of ${number(nodes.length)}`;
  fill(byId("pager").querySelector("span"), range);
  byId("previous").ariaDisabled = String(first === 0);
  byId("next").ariaDisabled = String(last === nodes.length);
  for (const [name, button] of buttons) {
    button.ariaPressed = String(name === filter);
    fill(button, `${name} ${number(found.filter((node) => FILTERS[name](node.shape)).length)}`);
  }
}

function nothing() {
  const narrowed = searching || filter !== "All";
  const text = narrowed ? "No node matches." : "No node has a topology. Is the plugin running?";
  return element("p.quiet", text);
}

function card({ name, domain, shape }) {
  return nodeLink(
    name,
    shape.urgency > 1 ? "a.card.urgent" : "a.card",
    element("span.top", element("strong", name), " ", element("span.quiet", domain)),
    board(shape),
    element("span.note", describe(shape)),
  );
}

function turn(pages) {
  page += pages;
  render();
}

function filterButton(name) {
  const button = element("button", name);
  button.addEventListener("click", () => {
    filter = name;
    rewind();
    render();
  });
  return button;
}

const buttons = new Map(Object.keys(FILTERS).map((name) => [name, filterButton(name)]));
byId("filters").append(...buttons.values());
byId("previous").addEventListener("click", () => turn(-1));
byId("next").addEventListener("click", () => turn(1));
fill(
  byId("legend"),
  Object.entries(STATES).map(([state, words]) => key(state, words)),
  key("held.taken", "held, still in use"),
  element("span", "Lines join the GPUs of a set."),
);
