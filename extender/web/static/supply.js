// The totals of each resource: GPUs by state, free sets by size and stranded GPUs.

import { byId, counted, element, fill, number } from "./dom.js";
import { STATES, key } from "./gpus.js";

export function showSupply(resources) {
  fill(byId("resources"), resources.map(panel));
}

function panel(supply) {
  const states = Object.keys(STATES).filter((state) => supply.gpus[state]);
  const size = `${counted(supply.total, "GPU")} on ${counted(supply.nodes, "node")}`;
  const lingering = supply.withheld - supply.gpus.withheld;
  return element(
    "section.panel.supply",
    element(
      "div",
      element("div.heading", element("h2", supply.resource), element("span.quiet", size)),
      element("div.bar", states.map((state) => segment(state, supply.gpus[state]))),
      element(
        "p.keys",
        states.map((state) => key(state, `${number(supply.gpus[state])} ${STATES[state]}`)),
        lingering > 0 && key("withheld.taken", `${number(lingering)} withheld, still in use`),
      ),
    ),
    element("div.figures", supply.sizes.map((each) => sets(each, supply.gpus.free)), stranded(supply)),
  );
}

function segment(state, count) {
  const part = element(`span.gpu.${state}`);
  part.style.flexGrow = count;
  return part;
}

function figure(title, value, aside, note, short) {
  return element(
    short ? "div.figure.short" : "div.figure",
    element("p", title),
    element("p", element("strong", number(value)), aside && ` ${aside}`),
    note && element("p.note", note),
  );
}

function sets(each, free) {
  const waiting = each.waiting > 0 && `· ${number(each.waiting)} waiting`;
  const unusable = !each.fits && free >= each.size && `${number(free)} free, none usable`;
  const note = each.offered ? unusable : "no node has this size";
  return figure(`Free sets of ${each.size}`, each.fits, waiting, note, each.unplaceable);
}

function stranded({ stranded: count }) {
  return figure("Stranded GPUs", count, "", count > 0 && "free while pods wait", count);
}
