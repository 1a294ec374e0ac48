// Requests with a timeout, and the banner that reports their failure.
export const TIMEOUT_MS = 8000;

/** Return the response to `path`. Throw an Error with a message for the user on failure or timeout. */
export async function request(path, options = {}) {
  const controller = new AbortController();
  const timer = setTimeout(() => controller.abort(), TIMEOUT_MS);
  let response, text;
  try {
    // An absolute URL, because fetch rejects one that inherits credentials from the page's URL.
    response = await fetch(location.origin + path, { ...options, signal: controller.signal });
    text = await response.text();
  } catch {
    throw new Error("The server does not answer.");
  } finally {
    clearTimeout(timer);
  }
  if (!response.ok) throw new Error(text);
  return text;
}

export async function getJson(path, parameters) {
  return JSON.parse(await request(`${path}?${new URLSearchParams(parameters)}`));
}

export async function postJson(path, body) {
  const headers = { "Content-Type": "application/json" };
  return JSON.parse(await request(path, { method: "POST", headers, body: JSON.stringify(body) }));
}

/** Show `message` until `hideError`, with a Retry button if `retry` is given. */
export function showError(message, retry) {
  const banner = document.getElementById("error-banner");
  banner.querySelector("span").textContent = message;
  Object.assign(banner.querySelector("button"), { hidden: !retry, onclick: retry });
  banner.hidden = false;
}

export function hideError() {
  document.getElementById("error-banner").hidden = true;
}
