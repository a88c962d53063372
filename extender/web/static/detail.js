// One node, in a dialog. The URL's fragment names it, so that a link to it can be shared.

import { byId, counted, element, fill } from "./dom.js";
import { STATES, board, key } from "./gpus.js";
import { entries, hold, restriction } from "./lists.js";

const LONGEST_LABEL = 5;
const dialog = byId("detail");

export const chosenNode = () => new URLSearchParams(location.hash.slice(1)).get("node");

/** `detail` is null for a node that is gone. */
export function showDetail(name, detail) {
  if (name !== chosenNode()) return;
  if (!name) return dialog.close();
  fill(byId("detail-title"), name);
  fill(byId("detail-body"), detail ? body(detail) : element("p", "fabricfit manages no such node."));
  if (!dialog.open) dialog.showModal();
}

function body({ node, shape }) {
  const facts = [node.resource, node.domain && `domain ${node.domain}`].filter(Boolean);
  const short = node.devices.every(({ id }) => id.length <= LONGEST_LABEL);
  const labels = node.devices.map(({ id }, position) => (short ? id : `#${position}`));
  const unavailable = Object.entries(node.unavailable);
  return [
    element("p.quiet", facts.join(" · ")),
    node.reason && element("p.notice", node.reason),
    node.devices.length > 0 && [board(shape, labels), element("p", room(node)), devices(node)],
    section("Unavailable partitions", unavailable, ([id, why]) => element("li", `${id}: ${why}`)),
    section("Holds", node.holds, hold),
    section("Resting or changing", node.restrictions, restriction),
  ];
}

function section(title, items, describe) {
  return items.length > 0 && [element("h3", title), entries(items, describe)];
}

function room(node) {
  const fits = Object.entries(node.fits).filter(([, count]) => count);
  const ways = fits.reverse().map(([size, count]) => `${counted(count, "pod")} of ${size}`);
  return ways.length ? `Room for ${ways.join(", or ")}.` : "No room for a new pod.";
}

function devices(node) {
  const stages = new Map(node.pods.map((each) => [each.pod, each.stage]));
  const heads = ["Device", "Module", "PCI address", "State", "Pod or reason"];
  const rows = node.devices.map((device) => {
    const stage = stages.get(device.pod);
    const lines = [
      device.pod && (stage === "bound" ? device.pod : `${device.pod} (${stage})`),
      device.withheld && `withheld: ${device.withheld}`,
      device.held_for && `held for ${device.held_for}`,
    ];
    const about = lines.filter(Boolean).map((line) => element("div", line));
    const cells = [device.id, device.module, device.pci, key(device.state, STATES[device.state])];
    return element("tr", [...cells, about].map((cell) => element("td", cell)));
  });
  const head = element("thead", element("tr", heads.map((text) => element("th", text))));
  return [element("h3", "Devices"), element("table", head, element("tbody", rows))];
}

byId("close").addEventListener("click", () => dialog.close());
dialog.addEventListener("close", () => {
  history.replaceState(null, "", location.pathname + location.search);
});
