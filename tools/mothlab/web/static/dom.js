// DOM helpers. Text is only ever inserted as text nodes.
export const find = (selector) => document.querySelector(selector);

/** Return an element with `properties`. Children that are false, null or empty are skipped. */
export function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

/** Return a taxon's name, in italics for a species or genus. */
export function createName(name, rank) {
  return createElement("span", { className: ["species", "genus"].includes(rank) ? "latin" : "" }, name);
}

export const formatCount = (count) => count.toLocaleString("en");
export const formatPercent = (fraction) => (fraction < 0.005 ? "<1%" : `${Math.round(100 * fraction)}%`);
