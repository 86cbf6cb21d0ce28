// What a flow can touch and how much it can do, as `flux flow explain` tells it.
import { html } from "./dom.js";

const VERDICTS = { allow: "allowed", ask: "asks first", deny: "denied" };

function bound({ most, where, cause }) {
  const terms = Object.entries(where ?? {}).map(([name, meaning]) => `${name} is ${meaning}`);
  if (cause) return `unknown: ${cause}`;
  return most === 0 ? "none" : [`at most ${most}`, terms.join("; ")].filter(Boolean).join(", where ");
}

function use(op, { subject, decision, rule }, unavailable) {
  const [tone, verdict] = unavailable.includes(op) ? ["deny", "not here"] : [decision, VERDICTS[decision]];
  return html(
    "li",
    { title: rule },
    html("code", {}, op, subject && html("span", { class: "muted" }, ` ${subject.name}`)),
    html("span", { class: `tag ${tone}` }, verdict),
  );
}

export function footprintOf({ dispatches, model_calls, effects, ops, waits, openings }, unavailable) {
  const facts = [
    ["Effects", effects.join(", ") || "none"],
    ["Dispatches", bound(dispatches)],
    ["Model calls", bound(model_calls)],
    ...waits.map(({ kind, text, at }) => ["Waits", `${text ?? kind} (${at})`]),
    ...openings.map(({ op, reason, at }) => ["Open", `${op}: ${reason} (${at})`]),
  ];
  return [
    html("dl", {}, facts.map(([name, fact]) => [html("dt", {}, name), html("dd", {}, fact)])),
    html("ul", { class: "uses" }, ops.map(({ op, calls }) => calls.map((call) => use(op, call, unavailable)))),
  ];
}
