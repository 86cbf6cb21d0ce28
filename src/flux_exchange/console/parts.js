// What every view is made of. A string becomes a text node, and never markup.

export function h(selector, ...content) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  for (const part of content.flat(Infinity).filter(Boolean)) {
    if (part instanceof Node || typeof part !== "object") element.append(part);
    else Object.assign(element, part);
  }
  return element;
}

export const url = (...steps) => ["/api", ...steps.map(encodeURIComponent)].join("/");

export async function api(method, address, body) {
  const token = sessionStorage.getItem("token");
  const headers = { "content-type": "application/json", ...(token && { authorization: `Bearer ${token}` }) };
  const reply = await fetch(address, { method, headers, body: JSON.stringify(body) }).catch(() => {
    throw new Error("Exchange cannot be reached.");
  });
  const answer = await reply.json().catch(() => ({}));
  if (reply.ok) return answer;
  const error = new Error(answer.error ?? answer.message ?? `Exchange answered ${reply.status}.`);
  throw Object.assign(error, { status: reply.status, code: answer.code });
}

export const refresh = () => dispatchEvent(new Event("refresh"));
export const badge = (text, tone = "quiet") => h(`span.badge.${tone}`, text);
export const empty = (...content) => h("div.card.stack.empty", content);
export const button = (text, onclick, className = "") => h("button", { type: "button", onclick, className }, text);
export const field = (title, control, ...help) => h("label", title, control, help.length && h("small", help));
export const moment = (ms) => new Date(ms).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });

export function select(options, chosen) {
  return h("select", options.map(([value, text]) => h("option", { value, selected: value === chosen }, text)));
}

export function row(title, about, ...actions) {
  return h("div.row", h("div", title, about && h("small", about)), h("div.actions", actions));
}

export function table(titles, rows) {
  const cell = (content, column) => {
    const made = h("td", content);
    made.dataset.title = titles[column];
    return made;
  };
  const head = h("thead", h("tr", titles.map((title) => h("th", title))));
  const made = h("table", head, h("tbody", rows.map((cells) => h("tr", cells.map(cell)))));
  return h("div.card.table", made);
}

// A dialog leaves the page when it closes, and so does any secret that was in it.
export function show(title, ...content) {
  const dialog = h("dialog", { ariaLabel: title, onclose: () => dialog.remove() });
  dialog.append(h("div.stack", h("h2", title), content));
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

// If `act` fails, the form stays open with all that was typed.
export function ask(title, verb, content, act) {
  const [problem, submit] = [h("p", { role: "alert" }), h("button.primary", verb)];
  const onsubmit = async (event) => {
    event.preventDefault();
    submit.disabled = true;
    try {
      await act();
      dialog.close();
      refresh();
    } catch (error) {
      problem.textContent = error.message;
    }
    submit.disabled = false;
  };
  const actions = h("div.actions", button("Cancel", () => dialog.close()), submit);
  const dialog = show(title, h("form", { onsubmit }, content, problem, actions));
}

export function removal(verb, name, consequence, address) {
  const confirm = () => ask(`${verb} ${name}?`, verb, h("p", consequence), () => api("DELETE", address));
  return button(verb, confirm, "danger");
}

// Fills `place` with what `draw` gives, unless a later call has begun by then.
export function live(place, draw) {
  let latest = 0;
  return async () => {
    const mine = ++latest;
    place.ariaBusy = true;
    const content = await draw().catch((error) => h("p", { role: "alert" }, error.message));
    if (mine !== latest) return;
    place.replaceChildren(...[content].flat(Infinity).filter(Boolean));
    place.ariaBusy = false;
  };
}
