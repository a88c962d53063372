// Builds the page's elements. Strings only ever become text nodes, never markup.

export const byId = (id) => document.getElementById(id);

/** `kind` is a tag with any classes, as in "p.quiet". Children that are null or false are left out. */
export function element(kind, ...children) {
  const [tag, ...classes] = kind.split(".");
  const made = document.createElement(tag);
  if (classes.length) made.classList.add(...classes);
  made.append(...present(children));
  return made;
}

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** Names an entry of a list, so that a refresh knows it again wherever it has moved. */
export function keyed(key, made) {
  made.dataset.key = key;
  return made;
}

const keyOf = (node) => node?.dataset?.key;

/** Changes only what differs, so that a refresh keeps the focus, the selection and the scroll. */
export function fill(parent, ...children) {
  const focused = document.activeElement;
  reconcile(parent, [...element("div", children).childNodes]);
  if (focused !== document.activeElement) focused.focus({ preventScroll: true }); // It was moved.
}

function reconcile(parent, wanted) {
  const keys = new Set(wanted.map(keyOf));
  const known = new Map([...parent.childNodes].filter(keyOf).map((child) => [keyOf(child), child]));
  known.forEach((child, key) => keys.has(key) || child.remove());
  wanted.forEach((child, index) => {
    const here = parent.childNodes[index] ?? null;
    const shown = keyOf(child) ? known.get(keyOf(child)) : !keyOf(here) && here;
    known.delete(keyOf(child));
    if (!shown) return parent.insertBefore(child, here);
    if (shown !== here) parent.insertBefore(shown, here);
    if (alike(shown, child)) reconcile(shown, [...child.childNodes]);
    else shown.replaceWith(child);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

function alike(shown, wanted) {
  if (shown.open) wanted.open = true; // The reader has unfolded it.
  if (keyOf(shown) && wanted.className) shown.className = wanted.className;
  return shown.cloneNode().isEqualNode(wanted.cloneNode());
}

/** `target` has the parts of the URL's fragment to set, as in `{node: "a"}`. */
export function link(target, kind, ...children) {
  const made = element(kind, children);
  made.href = `#${new URLSearchParams(target)}`;
  return made;
}

export const nodeLink = (name) => link({ node: name }, "a", name);

export const podLink = (name, words = name) => link({ pod: name }, "a", words);

export const number = (value) => value.toLocaleString("en");

export const counted = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

export function duration(seconds) {
  const parts = [
    [Math.floor(seconds / 86400), "d"],
    [Math.floor(seconds / 3600) % 24, "h"],
    [Math.floor(seconds / 60) % 60, "m"],
  ];
  const first = parts.findIndex(([count]) => count);
  if (first < 0) return `${seconds}s`;
  const leading = parts.slice(first, first + 2).filter(([count]) => count);
  return leading.map((part) => part.join("")).join(" ");
}
