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

/** Changes only what differs, so that a refresh keeps the focus, the selection and the scroll. */
export function fill(parent, ...children) {
  const wanted = element("div", children).childNodes;
  reconcile(parent, [...wanted]);
}

function reconcile(parent, wanted) {
  wanted.forEach((child, index) => {
    const shown = parent.childNodes[index];
    if (!shown) parent.append(child);
    else if (alike(shown, child)) reconcile(shown, [...child.childNodes]);
    else shown.replaceWith(child);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

function alike(shown, wanted) {
  if (shown.open) wanted.open = true; // The reader has unfolded it.
  return shown.cloneNode().isEqualNode(wanted.cloneNode());
}

export function nodeLink(name, kind = "a", ...children) {
  const link = element(kind, children.length ? children : name);
  link.href = `#${new URLSearchParams({ node: name })}`;
  return link;
}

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
