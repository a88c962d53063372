// The view of one pod: what `fabricfit explain` says of it.

import { counted, duration, element, nodeLink, number, podLink } from "./dom.js";
import { entry, section, tag } from "./lists.js";

/** `told` is null for a pod that the extender does not know. */
export function podView(told) {
  if (!told) return element("p", "fabricfit knows no such pod. It may have finished, or have no GPUs.");
  const where = told.nearest_domains.length ? `, in ${told.nearest_domains.join(", ")}` : "";
  return [
    element("p.answer", tag(told.cause ?? told.state), told.summary),
    [...facts(told), ...told.notes].filter(Boolean).map((line) => element("p.quiet", line)),
    section("What would let it run", told.remedies, (remedy) => element("li.remedy", withCode(remedy))),
    section(`The nearest sets${where}`, told.nearest, nearSet),
    section("Every node", told.nodes, (each) => element("li", `${number(each.nodes)}: ${each.reason}`)),
    told.scheduler_says && [element("h3", "The scheduler says"), element("p", told.scheduler_says)],
  ];
}

function facts({ size, resource, age, node, gang, needs, holds }) {
  const pods = gang && (gang.size ? `${gang.members} of ${gang.size} pods` : counted(gang.members, "pod"));
  return [
    size > 0 && `It asks for ${size} of ${resource}, and is ${duration(age)} old.`,
    node && ["Its node is ", nodeLink(node), "."],
    gang && `Its gang ${gang.name} has ${pods}, with ${gang.bound} bound.`,
    needs && `The gang needs ${needs}.`,
    holds.length > 0 && `The hold ends in ${duration(Math.max(0, holds[0].expires_in))} at the latest.`,
  ];
}

const withCode = (text) => text.split("`").map((part, index) => (index % 2 ? element("code", part) : part));

function nearSet(near) {
  const obstacles = [
    near.closed,
    near.unavailable && `the partition is unavailable: ${near.unavailable}`,
    ...Object.entries(near.withheld).map(([id, why]) => `chip ${id} is withheld: ${why}`),
    ...near.holds.map((held) => `held for ${held.holder} (${held.why})`),
    ...near.pods.map(podInTheWay),
  ].filter(Boolean);
  const lines = (obstacles.length ? obstacles : ["Nothing is in the way."]).map((line) => element("p", line));
  return entry(`${near.node}/${near.devices}`, nodeLink(near.node), `GPUs ${near.devices}`, lines);
}

function podInTheWay({ pod, stage, devices, priority, movable }) {
  const notes = [`on ${devices}`, `priority ${priority}`, movable && "movable", stage !== "bound" && stage];
  return [stage === "gone" ? pod : podLink(pod), ` ${notes.filter(Boolean).join(", ")}`];
}
