// Sends reviews to the server in order, and keeps the undo stack.
//
// An item has the stored `review` and its `version`. While a write is pending or has failed, `draft.review` is the
// review that the user chose.
import { hideError, postJson, showError } from "./http.js";

const MAX_UNDO_COUNT = 100;
const UNDO_KEY = `undo:${document.body.dataset.source}`;

export const getReview = (item) => (item.draft ? item.draft.review : item.review);

export class ReviewWriter {
  #queue = Promise.resolve();
  #pendingCount = 0;
  #failedWrites = [];
  #undoStack = JSON.parse(sessionStorage.getItem(UNDO_KEY) ?? "[]");

  /** `onChange(item)` is called whenever an item changes. */
  constructor(getReviewer, onChange) {
    this.getReviewer = getReviewer;
    this.onChange = onChange;
  }

  get hasUnsavedReviews() {
    return this.#pendingCount > 0 || this.#failedWrites.length > 0;
  }

  /** Resolve when every queued write has succeeded or failed. */
  async waitUntilIdle() {
    while (this.#pendingCount) await this.#queue;
  }

  /** Queue `changes`, a list of {item, review}. `query` identifies the page to which undo returns. */
  save(changes, query) {
    for (const change of changes) {
      change.item.draft = change.draft = { review: change.review, hasFailed: false };
      change.item.hasConflict = false;
      this.onChange(change.item);
    }
    if (!this.#failedWrites.length) hideError();
    this.#pendingCount += 1;
    document.body.ariaBusy = "true";
    this.#queue = this.#queue.then(async () => {
      // Writes after a failed one wait for the retry, so that they keep their order.
      if (this.#failedWrites.length) this.#recordFailure(changes, query, "An earlier review has failed.");
      else await this.#send(changes, query).catch((error) => this.#recordFailure(changes, query, error.message));
      this.#pendingCount -= 1;
      document.body.ariaBusy = String(this.#pendingCount > 0);
    });
  }

  /** Drop the latest failed write. Return whether there was one. */
  discardFailedWrite() {
    const write = this.#failedWrites.pop();
    for (const { item, draft } of write?.changes ?? []) {
      if (item.draft === draft) item.draft = null;
      this.onChange(item);
    }
    if (!this.#failedWrites.length) hideError();
    return Boolean(write);
  }

  /** Restore the reviews that the latest write replaced. Return its undo entry, or null. */
  async undo() {
    const entry = this.#undoStack.at(-1);
    if (!entry) return null;
    const { items, conflicts } = await postJson("/review", { reviewer: this.getReviewer(), changes: entry.changes });
    this.#undoStack.pop();
    this.#storeUndoStack();
    return { ...entry, items, conflictCount: conflicts.length };
  }

  async #send(changes, query) {
    const { items, conflicts } = await postJson("/review", {
      reviewer: this.getReviewer(),
      changes: changes.map(({ item, review }) => ({ ...item.key, replaces: item.version, review })),
    });
    const inverseChanges = [];
    changes.forEach(({ item, draft }, index) => {
      const previousReview = item.review;
      Object.assign(item, items[index], { hasConflict: conflicts.includes(index) });
      if (item.draft === draft) item.draft = null;
      if (!item.hasConflict) inverseChanges.push({ ...item.key, replaces: item.version, review: previousReview });
      this.onChange(item);
    });
    if (inverseChanges.length) this.#undoStack.push({ query, changes: inverseChanges });
    this.#storeUndoStack();
    if (conflicts.length) showConflict(conflicts.length);
  }

  #recordFailure(changes, query, message) {
    const isFirst = !this.#failedWrites.length;
    this.#failedWrites.push({ changes, query });
    for (const { item, draft } of changes) {
      draft.hasFailed = true;
      this.onChange(item);
    }
    if (isFirst) showError(`Not saved. ${message} Retry, or discard it with Undo.`, () => this.#retry());
  }

  async #retry() {
    await this.waitUntilIdle();
    for (const { changes, query } of this.#failedWrites.splice(0)) this.save(changes, query);
  }

  #storeUndoStack() {
    // A write has up to 600 changes, and sessionStorage holds about 5 MB.
    while (this.#undoStack.length > MAX_UNDO_COUNT || JSON.stringify(this.#undoStack).length > 2e6) {
      this.#undoStack.shift();
    }
    sessionStorage.setItem(UNDO_KEY, JSON.stringify(this.#undoStack));
  }
}

export function showConflict(count) {
  showError(`${count} not changed: reviewed elsewhere since this page loaded. The newer review is kept and shown.`);
}
