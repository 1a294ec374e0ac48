// The dialog that edits a name, an insect count and a note. A name must be known, or be confirmed as new.
import { createElement, createName, find } from "./dom.js";
import { getJson } from "./http.js";

const SEARCH_DELAY_MS = 80;
const dialog = find("#name-dialog");
const form = dialog.querySelector("form");
const { taxon: nameInput, count: countInput, note: noteInput, rank: rankSelect } = form.elements;
let search = { text: "", result: Promise.resolve(null) };
let suggestions = [];
let activeIndex = -1;
let current = null;
let searchTimer = null;

/**
 * Open the dialog, and call `onSave` with the fields that the user set: any of taxon, rank, count and note.
 * `review` prefills the fields.
 */
export function openNameDialog({ title, kind, review, placeholder, focusCount, onSave }) {
  current = { kind, review, onSave };
  clearTimeout(searchTimer);
  form.reset();
  dialog.querySelector("h2").textContent = title;
  nameInput.value = review?.taxon ?? "";
  nameInput.placeholder = placeholder;
  noteInput.value = review?.note ?? "";
  countInput.value = review?.count ?? "";
  countInput.closest("label").hidden = kind === "flight";
  search = { text: "", result: Promise.resolve(null) };
  showSuggestions([]);
  showMessage("");
  dialog.showModal();
  const input = focusCount ? countInput : nameInput;
  input.focus();
  input.select();
}

function showMessage(message, offersNewName = false) {
  find("#name-message").textContent = message;
  find("#new-name").hidden = !offersNewName;
}

function showSuggestions(newSuggestions, newActiveIndex = -1) {
  [suggestions, activeIndex] = [newSuggestions, newActiveIndex];
  const options = suggestions.map((suggestion, index) =>
    createElement(
      "li",
      { role: "option", ariaSelected: String(index === activeIndex), onclick: () => saveFields(suggestion) },
      createName(suggestion.taxon, suggestion.rank),
      suggestion.is_local && createElement("span", { className: "badge good" }, "this site"),
      createElement("small", {}, suggestion.description),
    ),
  );
  find("#suggestions").replaceChildren(...options);
  options[activeIndex]?.scrollIntoView({ block: "nearest" });
}

function searchName() {
  const text = nameInput.value.trim();
  if (text !== search.text) {
    const result = text ? getJson("/taxa", { kind: current.kind, text }) : Promise.resolve(null);
    search = { text, result };
  }
  return search.result;
}

async function runSearch(onResult) {
  const result = searchName();
  try {
    const value = await result;
    if (result === search.result && search.text === nameInput.value.trim() && dialog.open) onResult(value);
  } catch (error) {
    search = { text: null };
    showMessage(`Cannot check the name. ${error.message}`);
  }
}

function saveFields(name) {
  if (!form.reportValidity()) return;
  const fields = name ? { taxon: name.taxon, rank: name.rank, is_new_name: name.is_new_name } : {};
  if (countInput.value) fields.count = countInput.valueAsNumber;
  if (noteInput.value || current.review) fields.note = noteInput.value;
  dialog.close();
  current.onSave(fields);
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  clearTimeout(searchTimer);
  const text = nameInput.value.trim();
  if (activeIndex >= 0) return saveFields(suggestions[activeIndex]);
  if (!text || text === current.review?.taxon) return saveFields(null);
  runSearch((result) => {
    if (result.match) return saveFields(result.match);
    const hasSuggestions = result.suggestions.length > 0;
    showSuggestions(result.suggestions, hasSuggestions ? 0 : -1);
    showMessage(`“${text}” is not a known name.${hasSuggestions ? " Choose one above, or add it." : ""}`, true);
  });
});

nameInput.addEventListener("input", () => {
  activeIndex = -1;
  showMessage("");
  clearTimeout(searchTimer);
  searchTimer = setTimeout(runSearch, SEARCH_DELAY_MS, (result) => showSuggestions(result?.suggestions ?? []));
});

nameInput.addEventListener("keydown", (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step) return;
  event.preventDefault();
  showSuggestions(suggestions, Math.min(Math.max(activeIndex + step, -1), suggestions.length - 1));
});

find("#add-name").onclick = () => saveFields({ taxon: nameInput.value, rank: rankSelect.value, is_new_name: true });
find("#cancel-name").onclick = () => dialog.close();
