// A large fleet at a glance: a tile for each node, on a canvas.

import { byId } from "./dom.js";
import { describe } from "./gpus.js";
import { go } from "./place.js";

const HEIGHT = 300; // The tiles shrink until the fleet fits in about this many pixels.
const HINT = "A tile for each node, filled as far as its GPUs are in use. × withheld, / closed, – held.";

const figure = byId("overview");
const canvas = figure.querySelector("canvas");
const caption = figure.querySelector("figcaption");
let drawn = { nodes: [], pitch: 1, columns: 1 };

export function showOverview(nodes) {
  drawn.nodes = nodes;
  figure.hidden = !nodes.length;
  const width = figure.clientWidth;
  if (!nodes.length || !width) return;
  const pitch = Math.max(7, Math.min(24, Math.floor(Math.sqrt((width * HEIGHT) / nodes.length))));
  const columns = Math.floor(width / pitch);
  drawn = { nodes, pitch, columns };
  canvas.width = width * devicePixelRatio;
  canvas.height = Math.ceil(nodes.length / columns) * pitch * devicePixelRatio;
  caption.textContent ||= HINT;

  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  const colours = palette();
  nodes.forEach(({ shape }, index) => {
    const [x, y] = [(index % columns) * pitch, Math.floor(index / columns) * pitch];
    tile(pen, colours, shape, x, y, pitch - Math.ceil(pitch / 10));
  });
}

function palette() {
  const style = getComputedStyle(figure);
  const names = ["used", "tile-free", "withheld", "held", "closed", "panel"];
  return Object.fromEntries(names.map((name) => [name, style.getPropertyValue(`--${name}`)]));
}

function tile(pen, colours, shape, x, y, side) {
  const state = shape.closed ? "closed" : shape.withheld ? "withheld" : shape.held && "held";
  pen.fillStyle = colours[state || "tile-free"];
  pen.fillRect(x, y, side, side);
  if (state) {
    mark(pen, colours.panel, state, [x + 1, y + 1, x + side - 1, y + side - 1]);
  } else {
    const filled = Math.round(side * (1 - shape.free / shape.cells.length));
    pen.fillStyle = colours.used;
    pen.fillRect(x, y + side - filled, side, filled);
  }
}

function mark(pen, colour, state, [left, top, right, bottom]) {
  const middle = (top + bottom) / 2;
  const rising = [left, bottom, right, top];
  const strokes = {
    closed: [rising],
    withheld: [rising, [left, top, right, bottom]],
    held: [[left, middle, right, middle]],
  };
  pen.beginPath();
  for (const [fromX, fromY, toX, toY] of strokes[state]) {
    pen.moveTo(fromX, fromY);
    pen.lineTo(toX, toY);
  }
  pen.strokeStyle = colour;
  pen.stroke();
}

function nodeAt({ offsetX, offsetY }) {
  const { nodes, pitch, columns } = drawn;
  const column = Math.floor(offsetX / pitch);
  return column < columns ? nodes[Math.floor(offsetY / pitch) * columns + column] : undefined;
}

canvas.addEventListener("pointermove", (event) => {
  const node = nodeAt(event);
  caption.textContent = node ? `${node.name}: ${describe(node.shape)}` : HINT;
});
canvas.addEventListener("pointerleave", () => (caption.textContent = HINT));
canvas.addEventListener("click", (event) => {
  const node = nodeAt(event);
  if (node) go({ node: node.name });
});

const redraw = () => showOverview(drawn.nodes);
addEventListener("resize", redraw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
