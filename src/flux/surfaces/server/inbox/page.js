// The page: signing in, and keeping the list up to date. New requests only ever join its end.

import { call, forgetKey, hasKey, keepKey, sentence } from "./api.js";
import { Card } from "./cards.js";

const REFRESH_MS = 3000;
const LOGIN = "flux-login";
const INVITATIONS = {
  token: "Sign in with the server's token: the one in FLUX_SERVER_TOKEN, or else in its file server.token.",
  oidc: "Sign in to see what waits for you.",
};
const part = (id) => document.getElementById(id);
const cards = new Map();
let method, shownTo, pages = 1, latest = 0;

function report(error) {
  part("problem").textContent = error ? sentence(error) : "";
}

function showSignIn(isShown) {
  part("sign-in").hidden = !isShown;
  part("signed-in").hidden = part("who").hidden = isShown;
  part("sign-out").hidden = isShown || !hasKey();
}

function show({ name, now, requests, has_more }, only) {
  if (shownTo !== undefined && shownTo !== name) return location.reload();
  part("who").textContent = shownTo = name;
  const listed = new Set(requests.map(({ id }) => id));
  for (const request of requests.filter(({ id }) => !cards.has(id))) {
    cards.set(request.id, new Card(request));
    part("requests").append(cards.get(request.id).node);
  }
  // In a list that is cut short, one that is missing may only have been pushed off its end.
  if (!has_more) cards.forEach((card, id) => listed.has(id) || card.noteGone(now));
  part("empty").hidden = requests.length > 0;
  part("more").hidden = !has_more;
  part("all").hidden = !only;
  document.title = requests.length ? `(${requests.length}) Approvals` : "Approvals";
  showSignIn(false);
}

async function refresh() {
  const request = new URLSearchParams(location.search).get("request") ?? "", turn = ++latest;
  try {
    const found = await call(`api/requests?${new URLSearchParams({ request, pages })}`);
    if (turn !== latest) return;
    show(found, request);
    report();
  } catch (error) {
    if (error.status !== 401) return report(error);
    showSignIn(true);
  }
}

async function signIn() {
  if (method === "oidc") {
    const { url, ticket } = await call("login", {});
    sessionStorage.setItem(LOGIN, JSON.stringify({ ticket, search: location.search }));
    return location.assign(url);
  }
  if (method === "token") {
    const token = part("token").value.trim();
    if (!/^[!-~]+$/.test(token)) throw new Error("that is not a token");
    keepKey((await call("token", {}, { authorization: `Bearer ${token}` })).key);
    part("token").value = "";
  }
  await refresh();
}

// The issuer sends the browser back to this page, with a code or an error.
async function finishLogin() {
  const query = new URLSearchParams(location.search);
  if (!query.has("state")) return;
  const { ticket = "", search = "" } = JSON.parse(sessionStorage.getItem(LOGIN) ?? "{}");
  sessionStorage.removeItem(LOGIN);
  history.replaceState(null, "", location.pathname + search);
  if (!query.has("code")) throw new Error("the issuer refused the sign-in");
  keepKey((await call("return", { ticket, state: query.get("state"), code: query.get("code") })).key);
}

async function signOut() {
  await call("sign-out", {});
  forgetKey();
  sessionStorage.clear();
  location.reload();
}

async function keepFresh() {
  if (!document.hidden && part("sign-in").hidden) await refresh();
  setTimeout(keepFresh, REFRESH_MS);
}

part("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  signIn().catch(report);
});
part("sign-out").addEventListener("click", () => signOut().catch(report));
part("more").addEventListener("click", () => {
  pages += 1;
  refresh();
});
part("requests").addEventListener("answered", refresh);

try {
  ({ method } = await call("method"));
  part("how").textContent = INVITATIONS[method] ?? "Sign in to this site in another tab first.";
  part("token-field").hidden = method !== "token";
  await finishLogin();
} catch (error) {
  report(error);
}
await refresh();
setTimeout(keepFresh, REFRESH_MS);
