// Helpers that build DOM elements.

export const getElement = (id) => document.getElementById(id);

/** Strings in `children` become text nodes, and falsy children other than 0 are skipped. */
export function createElement(tag, properties = {}, ...children) {
  const { colour, dataset, ...rest } = properties;
  const element = Object.assign(document.createElement(tag), rest);
  Object.assign(element.dataset, dataset);
  if (colour) element.style.setProperty("--colour", colour);
  return setChildren(element, ...children);
}

export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat().filter((child) => child || child === 0));
  return element;
}

/** Like `setChildren`, but leaves the children that stay in place, which saves their layout. */
export function updateChildren(element, children) {
  const kept = new Set(children);
  for (const child of [...element.children]) if (!kept.has(child)) child.remove();
  let next = element.firstElementChild;
  for (const child of children) {
    if (child === next) next = next.nextElementSibling;
    else element.insertBefore(child, next);
  }
}

export const createSwatch = (colour) => createElement("span", { className: "swatch", colour });
export const createMutedText = (text) => createElement("p", { className: "muted" }, text);
export const createWarning = (text) => createElement("p", { className: "warning" }, text);
export const createSection = (title, ...children) =>
  createElement("section", {}, createElement("h3", {}, title), ...children);

export function createTable(rows) {
  const createCells = (row) => row.map((cell) => createElement("td", {}, cell));
  return createElement(
    "table",
    {},
    rows.map((row) => createElement("tr", {}, createCells(row))),
  );
}
