// Builds elements. A string becomes a text node, so nothing is ever read as markup.

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, ...children);
}

/** Replaces an element's children, leaving out those that are null, false or empty. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return element;
}

/** An attribute whose value is a function is a listener for the event of that name. */
export const html = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const button = (label, click, attributes = {}) =>
  html("button", { type: "button", click, ...attributes }, label);

export const note = (text) => html("p", { class: "note" }, text);

export const textOf = (value, indent = 2) =>
  typeof value === "string" ? value : JSON.stringify(value, null, indent);
