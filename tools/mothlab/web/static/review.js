// The review page: the queue, its paging, and the actions.
// An action applies to the selected cards, or else to the focused one. In the large view it applies to that one alone.
import { createElement, createName, find, formatCount } from "./dom.js";
import { createItemName, Gallery } from "./gallery.js";
import { getJson, hideError, showError } from "./http.js";
import { getCandidate, inspectItem, toggleFrame } from "./inspector.js";
import { openNameDialog } from "./name-dialog.js";
import { getReview, ReviewWriter, showConflict } from "./review-writer.js";

const ALL_TAXA = "*";
const QUEUE_LABELS = new Map([[ALL_TAXA, "All names"], ["-", "Rejected or merged"]]);
const filters = find("#filters");
const reviewerInput = find("#reviewer");
const gallery = new Gallery(renderStatus, () => setExpanded(true));
const writer = new ReviewWriter(() => reviewerInput.value, handleItemChange);
let query = {};
let queue = null;
let loadCount = 0;
let isLoading = false;
let isExpanded = false;
let lastName = null;
let lastAction = null;
let toastTimer = null;
let isRenderQueued = false;

const getKind = () => query.kind || "visit";
/** Return the name under which the queue counts `item`, or null if its stored review has removed it from the queue. */
const getQueueName = (item) => (Boolean(item.review) === Boolean(query.done) ? item.queue_name : null);
const countQueue = () => queue.taxa.reduce((sum, { count }) => sum + count, 0);
const findTaxon = (name) => queue.taxa.find((taxon) => taxon.name === name);
const getTargets = () => (gallery.selection.size && !isExpanded ? [...gallery.selection] : [gallery.focusedItem]);
const findItem = ({ trap, id }) => gallery.items.find(({ key }) => key.trap === trap && key.id === id);

function showToast(message) {
  Object.assign(find("#toast"), { textContent: message, hidden: false });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (find("#toast").hidden = true), 4000);
}

function setExpanded(expanded) {
  isExpanded = expanded && Boolean(gallery.focusedItem);
  document.body.classList.toggle("expanded", isExpanded);
  gallery.focus(gallery.focusIndex);
}

// Loading and paging

/** Load the page of the queue for `newQuery`. Return whether it was loaded. */
async function loadQueue(newQuery, historyMethod = "pushState") {
  const loadIndex = ++loadCount;
  isLoading = true;
  try {
    await writer.waitUntilIdle();
    if (writer.hasUnsavedReviews) {
      showToast("Some reviews are not saved. Retry or undo them first.");
      return false;
    }
    const parameters = Object.fromEntries(Object.entries(newQuery).filter(([, value]) => value));
    let result;
    do {
      result = await getJson("/review/queue", parameters);
      if (loadIndex !== loadCount) return false;
      if (result.progress) showToast(`Comparing crops: ${result.progress[0]} of ${result.progress[1]}`);
    } while (result.progress);
    if (parameters.sort) find("#toast").hidden = true;
    [queue, query] = [result, { ...parameters, taxon: result.taxon, offset: result.offset }];
    history[historyMethod](null, "", `${location.origin}/review?${new URLSearchParams(query)}`);
    hideError();
    showItems(result.items.map((item) => {
      const name = getQueueName(item);
      return { ...item, wasReviewed: Boolean(item.review), listedName: name, countedName: name };
    }));
    return true;
  } catch (error) {
    showError(error.message, () => loadQueue(newQuery, historyMethod));
    return false;
  } finally {
    if (loadIndex === loadCount) {
      isLoading = false;
      for (const control of filters.elements) control.value = query[control.name] ?? "";
    }
  }
}

function showItems(items) {
  scrollTo(0, 0);
  gallery.setItems(items);
  setExpanded(isExpanded || Boolean(query.id));
  renderCounts();
}

async function loadNextPage() {
  isLoading = true;
  await writer.waitUntilIdle();
  // Saved items have left the queue, so the offset advances only past the skipped ones.
  const offset = query.offset + gallery.items.filter((item) => item.countedName === item.listedName).length;
  const count = query.taxon === ALL_TAXA ? countQueue() : (findTaxon(query.taxon)?.count ?? 0);
  const laterTaxa = queue.taxa.slice(queue.taxa.findIndex(({ name }) => name === query.taxon) + 1);
  const nextTaxon = query.taxon === ALL_TAXA ? null : laterTaxa.find((taxon) => taxon.count);
  if (query.id) return loadFirstPage();
  if (offset < count || writer.hasUnsavedReviews) return loadQueue({ ...query, offset });
  if (nextTaxon) return loadQueue({ ...query, taxon: nextTaxon.name, offset: 0 });
  isLoading = false;
  showItems([]);
}

const loadFirstPage = (taxon = "") => loadQueue({ ...query, taxon, offset: 0, id: "" });

// Rendering

function renderCounts() {
  const total = countQueue();
  find("#remaining").textContent = query.id ? "" : `${formatCount(total)} ${query.done ? "reviewed" : "left"}`;
  const buttons = [{ name: ALL_TAXA, count: total }, ...queue.taxa].map(({ name, rank, count }) =>
    createElement(
      "button",
      { ariaCurrent: String(name === query.taxon), onclick: () => loadFirstPage(name) },
      createName(QUEUE_LABELS.get(name) ?? name, rank),
      createElement("b", {}, formatCount(count)),
    ),
  );
  find("#taxon-list").replaceChildren(...buttons);
  find("#end").hidden = gallery.items.length > 0;
  find("#end-skipped").hidden = !total;
  find("#end-skipped b").textContent = find("#remaining").textContent;
  find("#end-empty").hidden = total > 0;
  find("#end-empty h2").textContent = query.done ? "Nothing has been reviewed" : "Nothing is left to review";
}

function renderStatus() {
  const item = gallery.focusedItem;
  const selectedCount = isExpanded ? 0 : gallery.selection.size;
  find("#selection").hidden = !selectedCount;
  find("#selection span").textContent = `${formatCount(selectedCount)} selected`;
  find("[data-key=m]").hidden = selectedCount < 2 || getKind() === "flight";
  find("[data-key=i]").hidden = selectedCount > 1 || getKind() === "flight";
  for (const button of document.querySelectorAll("#actions [data-key]:not([data-key=u])")) button.disabled = !item;
  inspectItem(item, applyCandidate);
  if (!item) return;
  const review = getReview(item);
  find("#inspector-name").replaceChildren(createItemName(item), review?.count > 1 ? ` ×${review.count}` : "");
  const status = item.draft ? item.card.querySelector(".state-label").textContent : item.status;
  find("#inspector-status").textContent = [status, review?.note].filter(Boolean).join(" · ");
  find("#candidates-heading").textContent = `Candidates${selectedCount ? `, for the ${selectedCount} selected` : ""}`;
  find("#position").textContent = `${gallery.focusIndex + 1} of ${gallery.items.length}`;
  find("[data-key=c]").hidden = !review;
}

function handleItemChange(item) {
  const name = getQueueName(item);
  if (name !== item.countedName) {
    if (name && !findTaxon(name)) queue.taxa.push({ name, count: 0 });
    if (name) findTaxon(name).count += 1;
    if (findTaxon(item.countedName)) findTaxon(item.countedName).count -= 1;
    item.countedName = name;
    renderCountsSoon();
  }
  gallery.renderItem(item);
  if (item === gallery.focusedItem) renderStatus();
}

/** Render the counts once after a write, however many items it changed. */
function renderCountsSoon() {
  if (isRenderQueued) return;
  isRenderQueued = true;
  queueMicrotask(() => {
    isRenderQueued = false;
    renderCounts();
  });
}

// Actions

/** Save `fields` over the reviews of `items`. The other fields of each review are kept. */
function applyFields(items, fields) {
  const changes = items.map((item) => {
    const { taxon, rank, count = 1, note = "", merged_into = null } = getReview(item) ?? item;
    return { item, review: fields && { taxon, rank, count, note, merged_into, ...fields } };
  });
  writer.save(changes, query);
  const lastIndex = Math.max(...items.map((item) => gallery.items.indexOf(item)));
  const advances = fields && items.includes(gallery.focusedItem);
  if (!isExpanded) gallery.clearSelection();
  gallery.focus(advances ? lastIndex + 1 : gallery.focusIndex, { scroll: items.length === 1 });
}

/** Confirming never replaces a review. */
function confirmNames() {
  const items = getTargets().filter((item) => !getReview(item));
  if (items.length) applyFields(items, {});
  else showToast("Already reviewed. Rename to change it, or go to the next page.");
}

function applyName(name) {
  if (!name) return;
  lastName = { taxon: name.taxon, rank: name.rank };
  applyFields(getTargets(), lastName);
}

function applyCandidate(index) {
  applyName(getCandidate(index));
}

function editReview(focusCount) {
  const items = getTargets();
  const [first] = items;
  const isSingle = items.length === 1;
  openNameDialog({
    title: isSingle ? `Name this ${getKind()}` : `Name ${items.length} ${getKind()}s`,
    kind: getKind(),
    review: isSingle ? getReview(first) : null,
    placeholder: isSingle ? createItemName(first).textContent : "Keep each name",
    focusCount,
    onSave(fields) {
      if (fields.taxon) lastName = { taxon: fields.taxon, rank: fields.rank };
      applyFields(items, fields);
    },
  });
}

/** Count the selected visits as one: the earliest. */
function mergeVisits() {
  const [target, ...others] = getTargets().toSorted((a, b) => a.start_s - b.start_s);
  if (!others.length || getKind() !== "visit") return showToast("Select two or more visits of one insect to merge.");
  if (others.some((item) => item.key.trap !== target.key.trap || item.night !== target.night)) {
    return showToast("Only visits of one trap and one night can be merged.");
  }
  const review = getReview(target);
  if (review?.merged_into || review?.taxon === null) return showToast("The earliest selected visit does not count.");
  applyFields(others, { merged_into: target.key.id });
  gallery.focus(gallery.items.indexOf(target));
  showToast(`${others.length + 1} visits now count as one.`);
}

async function undoLastWrite() {
  isLoading = true;
  try {
    await writer.waitUntilIdle();
    if (writer.discardFailedWrite()) return;
    const entry = await writer.undo();
    if (!entry) return showToast("Nothing to undo.");
    if (entry.changes.every(findItem)) {
      for (const storedItem of entry.items) handleItemChange(Object.assign(findItem(storedItem.key), storedItem));
    } else await loadQueue(entry.query);
    gallery.focus(gallery.items.indexOf(findItem(entry.changes[0])));
    if (entry.conflictCount) showConflict(entry.conflictCount);
    else showToast(`Undone: ${entry.changes.length} ${entry.changes.length === 1 ? "review" : "reviews"}.`);
  } catch (error) {
    showError(`Not undone. ${error.message}`);
  } finally {
    isLoading = false;
  }
}

function selectWhere(predicate) {
  gallery.toggle(gallery.items.filter((item) => predicate(item) && gallery.isSelectable(item)));
}

const ACTIONS = {
  ArrowRight: () => gallery.focus(gallery.focusIndex + 1),
  ArrowLeft: () => gallery.focus(gallery.focusIndex - 1),
  ArrowDown: () => gallery.focusRow(1),
  ArrowUp: () => gallery.focusRow(-1),
  " ": () => gallery.toggle([gallery.focusedItem]),
  Escape: () => (isExpanded ? setExpanded(false) : gallery.clearSelection()),
  Enter: confirmNames,
  a: () => selectWhere(() => true),
  g: () => selectWhere((item) => item.group === gallery.focusedItem.group),
  r: () => editReview(false),
  i: () => editReview(true),
  s: () => applyName(lastName),
  x: () => applyFields(getTargets(), { taxon: null, rank: "unknown", count: 1 }),
  c: () => applyFields(getTargets(), null),
  m: mergeVisits,
  v: () => setExpanded(!isExpanded),
  f: toggleFrame,
  n: loadNextPage,
  u: undoLastWrite,
  ...Object.fromEntries([0, 1, 2, 3, 4].map((index) => [index + 1, () => applyCandidate(index)])),
};

// Keys typed while a page loads are dropped, since they would apply to crops that the user has not seen.
// Undo does not depend on what is shown, so it is queued instead.
function runAction(key) {
  if (key === "u") lastAction = Promise.resolve(lastAction).then(ACTIONS.u);
  else if (gallery.focusedItem && !isLoading) lastAction = ACTIONS[key]();
}

document.addEventListener("keydown", (event) => {
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  const activatesControl = ["Enter", " "].includes(key) && event.target.closest("a, button, summary");
  if (!Object.hasOwn(ACTIONS, key) || activatesControl || event.target.closest("input, select, dialog")) return;
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  runAction(key);
});
for (const button of document.querySelectorAll("[data-key]")) {
  button.addEventListener("click", () => {
    gallery.focusedItem?.card.focus({ preventScroll: true });
    runAction(button.dataset.key);
  });
}
find("#restart").addEventListener("click", () => loadFirstPage());
filters.addEventListener("submit", (event) => event.preventDefault());
filters.addEventListener("change", ({ target }) => {
  // A date field fires `change` for each digit of its year, and is then below its minimum.
  if (!target.checkValidity()) return;
  const keepsTaxon = ["trap", "night", "confidence", "sort"].includes(target.name);
  loadQueue({ ...Object.fromEntries(new FormData(filters)), taxon: keepsTaxon && query.taxon });
});
reviewerInput.value = localStorage.getItem("reviewer") ?? "";
reviewerInput.addEventListener("input", () => localStorage.setItem("reviewer", reviewerInput.value));
reviewerInput.addEventListener("keydown", (event) => {
  event.stopPropagation();
  if (event.key === "Enter") gallery.focus(gallery.focusIndex);
});
addEventListener("beforeunload", (event) => writer.hasUnsavedReviews && event.preventDefault());

const loadFromUrl = () => loadQueue(Object.fromEntries(new URLSearchParams(location.search)), "replaceState");
addEventListener("popstate", loadFromUrl);
loadFromUrl();
