// A field for each parameter of a flow. What was typed outlives an edit to the source.
import { fill, html, textOf } from "./dom.js";

/** A String is taken as typed. Anything else is JSON if it parses, and the executor checks it. */
export function valueOf(text, type) {
  if (/^string$/i.test(type)) return text;
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}

function fieldFor({ name, type, optional, default: initial }) {
  const choices = optional ? ["", "false", "true"] : ["false", "true"];
  const control = /^bool$/i.test(type)
    ? html("select", { name }, choices.map((choice) => html("option", {}, choice)))
    : html("textarea", { name, rows: 1, spellcheck: "false" });
  if (initial !== null) control.value = textOf(initial, 0);
  const hint = html("span", { class: "muted" }, optional ? `${type}, optional` : type);
  return {
    element: html("label", {}, html("code", {}, name, " ", hint), control),
    entries: () => (optional && !control.value ? [] : [[name, valueOf(control.value, type)]]),
  };
}

export function createInputs() {
  const element = html("div", { class: "inputs" });
  const known = new Map();
  let fields = [];

  return {
    element,
    show(parameters) {
      const wanted = parameters.map((parameter) => {
        const key = JSON.stringify(parameter);
        if (!known.has(key)) known.set(key, fieldFor(parameter));
        return known.get(key);
      });
      // Putting the same fields back would take the focus from one of them.
      if (wanted.length === fields.length && wanted.every((field, i) => field === fields[i])) return;
      fields = wanted;
      fill(element, fields.map((field) => field.element));
    },
    values: () => Object.fromEntries(fields.flatMap((field) => field.entries())),
  };
}
