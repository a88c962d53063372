// Waiting and gated pods, holds, restrictions, gangs and domains.

import { byId, counted, duration, element, fill, keyed, link, nodeLink, number, podLink } from "./dom.js";

export const LONGEST_LIST = 200;

const LISTS = {
  waiting: ["Waiting pods", waitingPod],
  gated: ["Gated pods", waitingPod],
  holds: ["Holds", hold],
  restrictions: ["Resting or changing", restriction],
  gangs: ["Gangs", gang],
  domains: ["Domains", domain],
};

export function showLists(fleet, searching) {
  for (const [id, [title, describe]] of Object.entries(LISTS)) {
    const { total, items } = fleet[id];
    const count = items.length < total ? `${items.length} of ${number(total)}` : number(total);
    byId(id).hidden = !total && id !== "waiting";
    fill(
      byId(id),
      element("div.heading", element("h2", title), element("span.quiet", count)),
      total ? entries(items, describe) : element("p.quiet", searching ? "None match." : "None."),
      items.length < total && more(items.length),
    );
  }
}

const entries = (items, describe) => element("ul.entries", items.map(describe));

export function section(title, items, describe) {
  return items.length > 0 && [element("h3", title), entries(items, describe)];
}

function more(shown) {
  if (shown < LONGEST_LIST) return element("button.more", "Show more");
  return element("p.more.quiet", "Search to see the others.");
}

export function entry(key, name, aside, ...lines) {
  const top = element("div.top", element("strong", name), element("span.quiet", aside));
  const made = keyed(key, element("li", top, lines));
  made.tabIndex = -1; // "Show more" hands the focus to the first new entry.
  return made;
}

export const tag = (word) => element("span.tag", word.replaceAll("_", " "));

const searchLink = (text) => link({ q: text }, "a", text);

function deadline(seconds) {
  if (seconds === null) return "";
  return seconds < 0 ? "overdue" : `${duration(seconds)} left`;
}

function waitingPod(pod) {
  const aside = `${counted(pod.size, "GPU")} · ${duration(pod.waited)}`;
  const more = pod.scheduler_says && !pod.reason.includes(pod.scheduler_says);
  return entry(
    pod.pod,
    podLink(pod.pod),
    aside,
    element("p", tag(pod.cause), pod.reason),
    more && element("details.quiet", element("summary", "The scheduler says"), pod.scheduler_says),
  );
}

export function hold(held) {
  return entry(
    `${held.node}/${held.devices}`,
    held.holder,
    deadline(held.expires_in),
    element("p", tag(held.why), `GPUs ${held.devices.join(", ")} of `, nodeLink(held.node)),
    held.leaving.length > 0 && element("p.quiet", `Terminating: ${held.leaving.join(", ")}`),
    held.staying.length > 0 && element("p.quiet", `Still running: ${held.staying.join(", ")}`),
  );
}

export function restriction(each) {
  const withheld = Object.entries(each.withheld).map(([id, why]) => `${id} is withheld: ${why}`);
  const effects = [each.blocked, ...withheld].filter(Boolean).join("; ");
  const line = element("p", tag(each.source), effects);
  return entry(`${each.node}/${each.source}`, nodeLink(each.node), deadline(each.expires_in), line);
}

function gang(each) {
  const pods = each.size ? `${each.members} of ${each.size} pods` : counted(each.members, "pod");
  const where = each.domains.length ? ` in ${each.domains.join(", ")}` : "";
  const held = each.held_sets ? `, ${counted(each.held_sets, "set")} held` : "";
  const line = `${each.bound} bound, ${each.waiting} waiting${held}${where}`;
  const why = each.waiting_pod && element("p", `${each.reason} · `, podLink(each.waiting_pod, "Explain"));
  return entry(each.name, searchLink(each.name), pods, element("p", tag(each.state), line), why);
}

function domain(each) {
  const idle = `${each.idle_nodes} of ${counted(each.nodes, "node")} idle`;
  return entry(each.name, searchLink(each.name), `${idle} · ${counted(each.free, "GPU")} free`);
}
