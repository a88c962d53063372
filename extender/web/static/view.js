// The dialog that shows one node or one pod.

import { byId, element, fill } from "./dom.js";
import { go, onMove, place } from "./place.js";

const dialog = byId("detail");
let shown = "";

/** The route that has the open view's data, or nothing. */
export function viewRoute() {
  if (place("node")) return `nodes/${encodeURIComponent(place("node"))}`;
  return place("pod") && `pods?${new URLSearchParams({ name: place("pod") })}`;
}

export function fillView(route, body) {
  if (route && route === shown) fill(byId("detail-body"), body());
}

function openOrClose() {
  if (shown === viewRoute()) return;
  shown = viewRoute();
  // A modal dialog covers the rest of the page, so the warning goes along.
  byId(shown ? "detail-top" : "top").append(byId("lost"));
  if (!shown) return dialog.close();
  fill(byId("detail-title"), place("node") || place("pod"));
  byId("detail-body").replaceChildren(element("p.quiet", "Loading."));
  if (dialog.open) byId("close").focus();
  else dialog.showModal();
}

byId("close").addEventListener("click", () => dialog.close());
dialog.addEventListener("close", () => dialog.open || go({ node: "", pod: "" }));
onMove(openOrClose);
openOrClose();
