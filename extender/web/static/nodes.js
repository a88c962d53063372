// The fleet map: filters, the overview, and the nodes a page at a time.

import { byId, counted, element, fill, keyed, link, number } from "./dom.js";
import { STATES, board, describe, isIdle, key } from "./gpus.js";
import { showOverview } from "./overview.js";
import { go, onMove, place } from "./place.js";

const PAGE = 36;
const FILTERS = {
  "": { title: "All", takes: () => true },
  attention: { title: "Needs attention", takes: (shape) => shape.urgency > 0 },
  fragmented: { title: "Fragmented", takes: (shape) => shape.fragmented || strands(shape) },
  idle: { title: "Idle", takes: isIdle },
};
const NO_GPUS = { cells: "", groups: [], free: 0, urgency: 0 };
const byName = new Intl.Collator("en", { numeric: true }).compare;

let found = null;
let resources = [];
let page = 0;
let listed = "";

/** `matches` is what a search found, or null if there is no search. */
export function showNodes(map, matches, fleet) {
  const wanted = matches && new Set(matches.nodes);
  const marks = new Map(Object.entries(matches?.marks ?? {}));
  const others = Object.entries(matches?.others ?? {});
  resources = fleet.resources;
  found = map.name
    .map((name, i) => ({ name, domain: map.domain[i] ?? "", shape: map.shapes[map.shape[i]] }))
    .filter((node) => !wanted || wanted.has(node.name))
    .map((node) => ({ ...node, mark: marks.get(node.name) }))
    .sort((a, b) => byName(a.domain, b.domain) || byName(a.name, b.name))
    .concat(others.map(([name, note]) => ({ name, note, domain: "", shape: NO_GPUS })));
  showOthers(fleet.node_counts);
  render();
}

/** Whether the node is partly used, and its free GPUs are of no use to pods that wait. */
function strands(shape) {
  const supply = resources.find((each) => each.resource === shape.resource);
  if (!supply?.stranded || !shape.free || shape.free === shape.cells.length) return false;
  return supply.sizes.some((each) => each.unplaceable && each.offered && !shape.fits.includes(each.size));
}

function showOthers({ closed, unmanaged }) {
  const parts = [
    [closed.no_topology, "no topology", "with no topology"],
    [unmanaged, "not managed", "that fabricfit does not manage"],
  ]
    .filter(([count]) => count)
    .map(([count, q, words]) => link({ q, show: "" }, "a", `${counted(count, "node")} ${words}`));
  fill(byId("others"), parts.length > 0 && ["Not drawn: ", parts[0], parts[1] && [", and ", parts[1]], "."]);
}

const chosenFilter = () => (Object.hasOwn(FILTERS, place("show")) ? place("show") : "");

function render() {
  if (!found) return;
  const filter = chosenFilter();
  const taken = (name) => found.filter((node) => FILTERS[name].takes(node.shape));
  const nodes = taken(filter);
  if (listed !== (listed = `${filter} ${place("q")}`)) page = 0;
  const paged = nodes.length > PAGE;
  showOverview(paged ? nodes.filter((node) => !node.note) : []);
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
    fill(button, `${FILTERS[name].title} ${number(taken(name).length)}`);
  }
}

function nothing() {
  const narrowed = place("q") || chosenFilter();
  const text = narrowed ? "No node matches." : "No node has a topology. Is the plugin running?";
  return element("p.quiet", text);
}

function card({ name, domain, shape, note, mark }) {
  const made = link(
    { node: name },
    shape.urgency > 1 ? "a.card.urgent" : "a.card",
    element("span.top", element("strong", name), " ", element("span.quiet", domain)),
    !note && board(shape, mark?.positions ?? []),
    element("span.note", note ?? describe(shape)),
    mark?.pods.map((pod) => element("mark", pod)),
  );
  return keyed(name, made);
}

function turn(pages) {
  page += pages;
  render();
}

function filterButton(name) {
  const button = element("button", FILTERS[name].title);
  button.addEventListener("click", () => go({ show: name }));
  return button;
}

const buttons = new Map(Object.keys(FILTERS).map((name) => [name, filterButton(name)]));
byId("filters").append(...buttons.values());
onMove(render);
byId("previous").addEventListener("click", () => turn(-1));
byId("next").addEventListener("click", () => turn(1));
fill(
  byId("legend"),
  Object.entries(STATES).map(([state, words]) => key(state, words)),
  key("withheld.taken", "withheld, still in use"),
  key("held.taken", "held, still in use"),
  element("span", "Lines join the GPUs of a set."),
);
