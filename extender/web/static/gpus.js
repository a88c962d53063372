// Draws a node's GPUs, grouped by the sets that they form.

import { counted, element } from "./dom.js";

export const STATES = {
  used: "in use",
  free: "free",
  held: "held",
  withheld: "withheld",
  closed: "closed",
};
const BY_LETTER = Object.fromEntries(Object.keys(STATES).map((state) => [state[0], state]));

export const CLOSURES = {
  no_topology: "no topology",
  bad_record: "bad record",
  blocked: "blocked",
  not_ready: "not ready",
  cordoned: "cordoned",
};

export const key = (state, ...words) => element("span.key", element(`span.gpu.${state}`), words);

/** `found` has the positions to mark. */
export function board(shape, found, labels) {
  const draw = (group) => {
    if (Array.isArray(group)) {
      const whole = group.flat(Infinity).every((position) => shape.cells[position] === "f");
      return element(whole ? "span.group.whole" : "span.group", group.map(draw));
    }
    const letter = shape.cells[group];
    const gpu = element(`span.gpu.${BY_LETTER[letter.toLowerCase()]}`);
    gpu.classList.toggle("taken", letter !== letter.toLowerCase());
    gpu.classList.toggle("found", found.includes(group));
    return labels ? element("span.labelled", labels[group], gpu) : gpu;
  };
  const drawn = draw(Array.isArray(shape.groups) ? shape.groups : [shape.groups]);
  drawn.ariaHidden = "true";
  return drawn;
}

export const isIdle = (shape) => shape.free > 0 && shape.free === shape.cells.length && !shape.unavailable;

/** What the drawing shows, in words. */
export function describe(shape) {
  if (shape.closed) return `closed: ${CLOSURES[shape.closed]}`;
  const parts = [
    shape.withheld && `${shape.withheld} withheld`,
    shape.unavailable && `${counted(shape.unavailable, "partition")} unavailable`,
    shape.held && `${shape.held} held`,
    shape.free && `${shape.free} free`,
    shape.free > shape.largest && (shape.largest ? `largest set ${shape.largest}` : "no set"),
  ].filter(Boolean);
  if (isIdle(shape)) return `idle, ${counted(shape.free, "GPU")} free`;
  return parts.slice(0, 2).join(", ") || "full";
}
