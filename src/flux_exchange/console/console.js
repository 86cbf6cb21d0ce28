// Finds out who is signed in, and draws the view that the address names.

import { accounts, executions } from "./accounts.js";
import { connections } from "./connections.js";
import { grants } from "./grants.js";
import { api, button, empty, field, h, live, refresh, url } from "./parts.js";

const VIEWS = { "#connections": connections, "#grants": grants, "#accounts": accounts, "#executions": executions };
const [nav, who, main] = ["nav", "#who", "main"].map((selector) => document.querySelector(selector));

async function view() {
  let refusal;
  const session = await api("GET", url("session")).catch((error) => {
    if (error.status !== 401) throw error;
    refusal = error;
  });
  nav.hidden = !session?.operator;
  who.replaceChildren(...(session ? identity(session) : []));
  if (!session && (refusal.code === "dev_token_needed" || sessionStorage.getItem("token"))) return askForToken();
  if (!session) {
    const signIn = h("a.button.primary", { href: url("signin") }, "Sign in");
    return empty(h("h1", "Flux Exchange"), h("p", "Agents get the authority. The credentials stay here."), signIn);
  }
  if (!session.operator) {
    const advice = `Whoever runs Exchange can add ${session.principal.id} to FLUX_EXCHANGE_OPERATOR_SUBJECTS.`;
    return empty(h("h1", "You are not an operator"), h("p", advice));
  }
  const chosen = location.hash in VIEWS ? location.hash : "#connections";
  for (const link of nav.children) link.ariaCurrent = link.hash === chosen;
  return VIEWS[chosen]();
}

// Under --dev. A cookie would also go to other users' servers on this host, and this storage does not.
function askForToken() {
  const wasWrong = sessionStorage.getItem("token");
  sessionStorage.removeItem("token");
  const input = h("input", { type: "password", required: true, pattern: "\\s*[!-~]+\\s*" });
  const onsubmit = (event) => {
    event.preventDefault();
    sessionStorage.setItem("token", input.value.trim());
    refresh();
  };
  const help = `${wasWrong ? "That was not the token. " : ""}It is in exchange/dev.token in the Flux home.`;
  const form = h("form.stack", { onsubmit }, field("Token", input, help), h("button.primary", "Sign in"));
  return empty(h("h1", "Flux Exchange"), form);
}

function identity({ principal }) {
  const name = h("span.quiet", `${principal.id} · ${principal.tenant}`);
  const isLocal = principal.id === "local" && principal.tenant === "dev";
  return isLocal ? [name] : [name, button("Sign out", () => api("DELETE", url("session")).then(refresh, refresh))];
}

const draw = live(main, view);
addEventListener("hashchange", draw);
addEventListener("refresh", draw);
draw();
