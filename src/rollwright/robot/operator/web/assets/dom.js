// All text reaches the page through `write`, so none of it is ever read as markup.

export const find = (selector, within = document) => within.querySelector(selector);

export function write(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

export function make(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

export const copy = (template) => find(template).content.firstElementChild.cloneNode(true);
