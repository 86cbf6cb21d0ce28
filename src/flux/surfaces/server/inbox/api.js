// Requests to the server. Every address is relative, so the page works under any prefix.

const KEY = `flux-key:${location.pathname}`;

export const hasKey = () => localStorage.getItem(KEY) !== null;
export const keepKey = (key) => localStorage.setItem(KEY, key);
export const forgetKey = () => localStorage.removeItem(KEY);

// Gives the response. A refusal is thrown as an Error with its `status`.
export async function send(path, body, headers = {}) {
  const response = await fetch(`inbox/${path}`, {
    method: body ? "POST" : "GET",
    body: body && JSON.stringify(body),
    headers: {
      "content-type": "application/json",
      "x-flux-page-key": localStorage.getItem(KEY) ?? "none",
      ...headers,
    },
  }).catch(() => {
    throw new Error("the server cannot be reached");
  });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(error ?? `HTTP ${response.status}`), { status: response.status });
}

export const call = async (...request) => (await send(...request)).json();

export const sentence = (error) => `Sorry, ${error.message}.`;
