// What the reader is looking at: the search, the filter and the open view. The URL's fragment
// holds it, so that it can be reloaded and shared, and no change adds to the history.

const listeners = [];

export const place = (name) => new URLSearchParams(location.hash.slice(1)).get(name) ?? "";

export function go(changes) {
  const wanted = new URLSearchParams(location.hash.slice(1));
  for (const [name, value] of Object.entries(changes)) {
    if (value) wanted.set(name, value);
    else wanted.delete(name);
  }
  const fragment = wanted.size ? `#${wanted}` : "";
  history.replaceState(null, "", location.pathname + location.search + fragment);
  moved();
}

export const onMove = (listener) => listeners.push(listener);

const moved = () => listeners.forEach((listener) => listener());

addEventListener("hashchange", moved);
addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='#']");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  go({ node: "", pod: "", ...Object.fromEntries(new URLSearchParams(link.hash.slice(1))) });
});
