// The view of one node.

import { counted, element } from "./dom.js";
import { STATES, board, key } from "./gpus.js";
import { hold, restriction, section } from "./lists.js";

const LONGEST_LABEL = 5;

/** `detail` is null for a node that is gone. `found` has the positions that the search marks. */
export function nodeView(detail, found) {
  if (!detail) return element("p", "fabricfit manages no such node.");
  const { node, shape } = detail;
  const facts = [node.resource, node.domain && `domain ${node.domain}`].filter(Boolean);
  const short = node.devices.every(({ id }) => id.length <= LONGEST_LABEL);
  const labels = node.devices.map(({ id }, position) => (short ? id : `#${position}`));
  const unavailable = Object.entries(node.unavailable);
  return [
    element("p.quiet", facts.join(" · ")),
    node.reason && element("p.notice", node.reason),
    node.devices.length > 0 && [
      board(shape, found, labels),
      element("p", room(node)),
      devices(node, found),
    ],
    section("Unavailable partitions", unavailable, ([id, why]) => element("li", `${id}: ${why}`)),
    section("Holds", node.holds, hold),
    section("Resting or changing", node.restrictions, restriction),
  ];
}

function room(node) {
  const fits = Object.entries(node.fits).filter(([, count]) => count);
  const ways = fits.reverse().map(([size, count]) => `${counted(count, "pod")} of ${size}`);
  return ways.length ? `Room for ${ways.join(", or ")}.` : "No room for a new pod.";
}

function withholder({ withheld_by: user, withheld_since: since }) {
  return `${user ? `by ${user}, ` : ""}since ${new Date(since).toLocaleString()}`;
}

function devices(node, found) {
  const stages = new Map(node.pods.map((each) => [each.pod, each.stage]));
  const heads = ["Device", "Module", "PCI address", "State", "Pod or reason"];
  const rows = node.devices.map((device, position) => {
    const stage = stages.get(device.pod);
    const lines = [
      device.pod && (stage === "bound" ? device.pod : `${device.pod} (${stage})`),
      device.withheld && `withheld: ${device.withheld}`,
      device.withheld_since && withholder(device),
      device.held_for && `held for ${device.held_for}`,
    ];
    const about = lines.filter(Boolean).map((line) => element("div", line));
    const cells = [device.id, device.module, device.pci, key(device.state, STATES[device.state])];
    const row = found.includes(position) ? "tr.found" : "tr";
    return element(row, [...cells, about].map((cell) => element("td", cell)));
  });
  const head = element("thead", element("tr", heads.map((text) => element("th", text))));
  return [element("h3", "Devices"), element("table.devices", head, element("tbody", rows))];
}
