// Talks to the server that the page came from. Every failure comes back as `{error}`.

const SITE = new URL("..", import.meta.url);

// site.js has stored it. A browser that blocks storage throws, and its workbench stays locked.
function key() {
  try {
    return localStorage.fluxKey ?? "";
  } catch {
    return "";
  }
}

async function request(path, options = {}) {
  try {
    const headers = { ...options.headers, "x-flux-key": key() };
    return await (await fetch(new URL(path, SITE), { ...options, headers })).json();
  } catch {
    return { error: "The server does not answer. Is flux docs still running?" };
  }
}

export const get = (path) => request(path);

export const post = (path, body = {}) =>
  request(path, {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify(body),
  });
