// One request's card. It is built once and never replaced or removed, so what was typed in it
// stays, and no other card's button moves under a finger.

import { call, send, sentence } from "./api.js";

const KINDS = { approval: "Approval", question: "Question", doubt: "In doubt" };
const SPEAKERS = { user: "User", assistant: "Agent" };
const DIFF_CLASSES = { "+": "added", "-": "removed", "@": "hunk" };

// An element. Its children are nodes or text, never markup.
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.filter(Boolean));
  return made;
}

const moment = (ms) => new Date(ms).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
const folded = (title, ...children) => element("details", "", element("summary", "", title), ...children);

function diffOf(text) {
  const lines = text.replace(/\n$/, "").split("\n");
  return element("pre", "diff", ...lines.map((line) => element("span", DIFF_CLASSES[line[0]], line || " ")));
}

function actionOf({ title, note, arguments: given = [], diff, warnings = [] }) {
  const rows = given.flatMap(([name, value]) => [element("dt", "", name), element("dd", "", value)]);
  const fields = rows.length > 0 && element("dl", "", ...rows);
  return element(
    "section", "action",
    element("h2", "", title),
    note && element("p", "quiet", note),
    ...(diff ? [diffOf(diff), folded("Arguments", fields)] : [fields]),
    ...warnings.map((warning) => element("p", "warning", warning)),
  );
}

function fileOf(request, { number, name, is_image }) {
  const shown = element(is_image ? "img" : "a", "file", !is_image && name);
  send(`api/file?${new URLSearchParams({ request, number })}`)
    .then((response) => response.blob())
    .then((blob) => {
      const url = URL.createObjectURL(blob);
      Object.assign(shown, is_image ? { src: url, alt: name } : { href: url, download: "attachment.pdf" });
    })
    .catch((error) => shown.replaceWith(element("p", "warning", `${name}: ${sentence(error)}`)));
  return shown;
}

function lineOf(request, { role, title, text, files = [] }) {
  const attached = files.map((file) => fileOf(request, file));
  if (role === "tool") return folded(title, element("pre", "", text), ...attached);
  return element("div", `said ${role}`, element("b", "", SPEAKERS[role]), element("p", "", text), ...attached);
}

function conversationOf(request) {
  const lines = element("div", "conversation"), details = folded("Conversation", lines);
  let isLoaded = false;
  details.addEventListener("toggle", async () => {
    if (!details.open || isLoaded) return;
    try {
      const found = await call(`api/conversation?${new URLSearchParams({ request })}`);
      lines.replaceChildren(...found.lines.map((line) => lineOf(request, line)));
      isLoaded = true;
    } catch (error) {
      lines.replaceChildren(sentence(error));
    }
  });
  return details;
}

// Each is a label, what it sends, what the card then says, and a class.
function choicesOf({ kind, fingerprint, options }) {
  if (kind === "approval") {
    return [
      ["Approve", { approve: true, fingerprint }, "Approved.", "primary"],
      ["Refuse", { approve: false, fingerprint }, "Refused.", "danger"],
    ];
  }
  if (kind === "doubt") {
    return [
      ["It happened", { resolution: "done" }, "Taken as done."],
      ["It failed", { resolution: "fail" }, "Taken as failed."],
      ["Run it again", { resolution: "retry" }, "It runs again.", "danger"],
    ];
  }
  const offered = options.map(({ label, value }) => [label, { text: value }, "Answered."]);
  return [...offered, ["Answer", {}, "Answered.", "primary"]];
}

export class Card {
  #request;
  #draft;
  #isSending = false;
  #text = element("textarea");
  #controls = element("fieldset");
  #status = element("p", "status");
  isOpen = true;

  constructor(request) {
    const { id, kind, caller, since, expires_at, prompt, flow, question, schema, forbidden } = request;
    this.#request = request;
    this.#draft = `flux-draft:${id}`;
    this.#text.value = sessionStorage.getItem(this.#draft) ?? "";
    this.#text.addEventListener("input", () => sessionStorage.setItem(this.#draft, this.#text.value));
    this.#status.setAttribute("role", "status");
    const label = { approval: "Reason (optional, and told to the agent)", question: "Your answer" }[kind];
    const buttons = choicesOf(request).map((choice) => this.#button(...choice));
    if (label) this.#controls.append(element("label", "", label, this.#text));
    this.#controls.append(element("div", "buttons", ...buttons));
    const times = moment(since) + (expires_at ? ` · expires ${moment(expires_at)}` : "");
    this.node = element(
      "article", "card",
      element("p", "about", element("span", `kind ${kind}`, KINDS[kind]), element("b", "", caller), element("span", "quiet", times)),
      prompt && element("blockquote", "", prompt),
      flow && element("p", "quiet", `From the flow ${flow}`),
      question && element("h2", "", question),
      schema && element("p", "quiet", `The answer must meet this schema: ${schema}`),
      ...(request.actions ?? []).map(actionOf),
      !flow && conversationOf(id),
      forbidden ? element("p", "quiet", `You cannot answer: ${forbidden}.`) : this.#controls,
      this.#status,
    );
  }

  // The server no longer lists it. `now` is by the server's clock.
  noteGone(now) {
    if (!this.isOpen || this.#isSending) return;
    this.#close(this.#request.expires_at <= now ? "Expired." : "This no longer waits for an answer.");
  }

  #button(label, fields, outcome, className) {
    const button = element("button", className, label);
    button.addEventListener("click", (event) => event.detail <= 1 && this.#answer(fields, outcome));
    return button;
  }

  async #answer(fields, outcome) {
    const answer = { id: this.#request.id, text: this.#text.value, ...fields };
    if (this.#request.kind === "question" && !answer.text.trim()) {
      this.#status.textContent = "Type an answer first.";
      return;
    }
    this.#isSending = this.#controls.disabled = true;
    try {
      await call("api/answer", answer);
      sessionStorage.removeItem(this.#draft);
      this.#close(outcome);
    } catch (error) {
      this.#controls.disabled = false;
      this.#status.textContent = sentence(error);
    }
    this.#isSending = false;
    this.node.dispatchEvent(new Event("answered", { bubbles: true }));
  }

  #close(outcome) {
    this.isOpen = false;
    this.#controls.disabled = true;
    this.#status.textContent = outcome;
    this.node.classList.add("closed");
  }
}
