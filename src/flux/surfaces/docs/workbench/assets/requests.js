// What waits for a person: an approval with its diffs, or a question.
import { button, fill, html } from "./dom.js";
import { valueOf } from "./inputs.js";

const CHANGES = { "+": "added", "-": "removed", "@": "muted" };

function diffOf(diff) {
  const lines = diff.replace(/\n$/, "").split("\n");
  const kind = (text, index) => (index < 2 && /^(---|\+\+\+) /.test(text) ? "muted" : CHANGES[text[0]]);
  return html("pre", { class: "diff" }, lines.map((text, i) => html("span", { class: kind(text, i) }, `${text}\n`)));
}

function onEnter(act) {
  return (event) => event.key === "Enter" && !event.isComposing && act();
}

function approval({ actions }, answer) {
  const deny = () => answer({ approve: false, reason: reason.value || undefined });
  const hint = "Reason to deny";
  const reason = html("input", { "aria-label": hint, placeholder: hint, keydown: onEnter(deny) });
  // The second half of a double click would land on the next request, unread.
  const approve = ({ detail }) => detail < 2 && answer({ approve: true });
  return [
    html("h3", {}, "Approval needed"),
    actions.map(({ text, risk, rule, diff }) => [
      html("code", {}, text),
      html("p", { class: "note" }, [`${risk} risk`, rule].filter(Boolean).join(" · ")),
      diff && diffOf(diff),
    ]),
    html("div", { class: "row" }, button("Approve", approve, { class: "primary" }), reason, button("Deny", deny)),
  ];
}

function question({ text, schema }, answer) {
  const send = () => answer({ value: valueOf(reply.value, schema.type) });
  const placeholder = schema.type === "boolean" ? "true or false" : schema.type;
  const reply = html("input", { "aria-label": text, placeholder, keydown: onEnter(send) });
  return [html("h3", {}, text), html("div", { class: "row" }, reply, button("Answer", send, { class: "primary" }))];
}

/** `answer(body)` resolves to `{error}` if the answer was not taken. */
export function createRequests(answer) {
  const element = html("div", { class: "requests", "aria-live": "polite" });
  const cards = new Map();

  function cardFor(request) {
    const problem = html("p", { class: "error" });
    const send = async (body) => fill(problem, (await answer({ step: request.step, ...body })).error);
    const draw = request.kind === "approval" ? approval : question;
    return html("div", { class: "request" }, draw(request, send), problem);
  }

  return {
    element,
    /** A card that still waits is left alone, with whatever is being typed in it. */
    show(requests) {
      const wanted = new Map(requests.map((request) => [JSON.stringify(request), request]));
      for (const [key, card] of cards) {
        if (wanted.has(key)) continue;
        card.remove();
        cards.delete(key);
      }
      for (const [key, request] of wanted) {
        if (cards.has(key)) continue;
        cards.set(key, element.appendChild(cardFor(request)));
        if (cards.size === 1) element.scrollIntoView({ block: "nearest" });
      }
    },
  };
}
