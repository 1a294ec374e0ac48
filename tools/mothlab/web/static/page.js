// The overview pages: filters that apply on change, and live refresh where <body> has data-live.
import { hideError, request, showError } from "./http.js";

const REFRESH_INTERVAL_MS = 5000;
let previousHtml = null;
let updatedAt = new Date();

async function refreshPage() {
  try {
    if (document.hidden) return;
    const html = await request(location.pathname + location.search);
    // Replacing <main> would close an open filter control.
    if (html !== previousHtml && !document.activeElement.closest("form")) {
      const main = new DOMParser().parseFromString(html, "text/html").querySelector("main");
      document.querySelector("main").replaceWith(main);
      previousHtml = html;
    }
    updatedAt = new Date();
    document.body.classList.remove("stale");
    hideError();
  } catch (error) {
    document.body.classList.add("stale");
    const time = updatedAt.toLocaleTimeString([], { timeZoneName: "short" });
    showError(`${error.message} This page is not live: it was last updated at ${time}.`);
  } finally {
    setTimeout(refreshPage, REFRESH_INTERVAL_MS);
  }
}

// A date field fires `change` for each typed digit, so its form has a submit button instead.
document.addEventListener("change", ({ target }) => target.matches("select") && target.form.requestSubmit());
// After Back, the browser restores the last choice over a page that was rendered for the previous one.
addEventListener("pageshow", () => [...document.forms].forEach((form) => form.reset()));
if ("live" in document.body.dataset) setTimeout(refreshPage, REFRESH_INTERVAL_MS);
