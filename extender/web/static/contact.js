// Says whether the figures are current. The warning stays in sight, in an open view too.

import { byId, duration, fill } from "./dom.js";

let currentAt = null;

export function showLive() {
  currentAt = new Date();
  show("Live", null);
}

/** The extender answers, but does not know the cluster as it is now. */
export function showStale({ reason, age }, hasFigures) {
  const figures = age === null ? "may be old or incomplete" : `are at least ${duration(age)} old`;
  const caveat = hasFigures ? `These figures ${figures}.` : "It has no figures to show yet.";
  show("Not current", `${reason}. ${caveat}`);
}

export function showLost(error) {
  const age = currentAt ? `The figures were last current at ${currentAt.toLocaleTimeString()}. ` : "";
  show("No contact", `Lost contact with fabricfit (${error.message}). ${age}Trying again.`);
}

function show(state, warning) {
  document.body.classList.toggle("live", !warning);
  document.body.classList.toggle("lost", Boolean(warning));
  document.title = warning ? `${state} · fabricfit` : "fabricfit";
  fill(byId("contact"), state);
  fill(byId("lost"), warning);
  byId("lost").hidden = !warning;
}
