// The grid of crops: rendering, focus and selection.
import { createElement, createName, find, formatPercent } from "./dom.js";
import { getReview } from "./review-writer.js";

const STATE_LABELS = { saving: "Saving…", failed: "Not saved", named: "✓", rejected: "✕", merged: "Merged" };

/** Return the name under which `item` is shown. */
export function createItemName(item) {
  const review = getReview(item);
  if (review?.taxon === null) return createName("not an insect");
  return createName((review ?? item).taxon, (review ?? item).rank);
}

function getState(item) {
  if (item.draft) return item.draft.hasFailed ? "failed" : "saving";
  if (!item.review) return "open";
  return item.review.merged_into ? "merged" : item.review.taxon === null ? "rejected" : "named";
}

export class Gallery {
  items = [];
  focusIndex = 0;
  selection = new Set();

  /** `onChange()` is called when the focus or selection changes, and `onOpen()` when a card is opened. */
  constructor(onChange, onOpen) {
    this.onChange = onChange;
    this.onOpen = onOpen;
  }

  get focusedItem() {
    return this.items[this.focusIndex];
  }

  /** Show `items`. Consecutive items with the same `group` share a heading. */
  setItems(items) {
    this.items = items;
    this.selection.clear();
    const groups = [...Map.groupBy(items, (item) => item.group)];
    find("#gallery").replaceChildren(...groups.flatMap(([group, members]) => this.#createGroup(group, members)));
    items.forEach((item) => this.renderItem(item));
    this.focus(0, { scroll: false });
  }

  focus(index, { scroll = true } = {}) {
    find(".card.focused")?.classList.remove("focused");
    this.focusIndex = Math.max(Math.min(index, this.items.length - 1), 0);
    this.focusedItem?.card.classList.add("focused");
    this.focusedItem?.card.focus({ preventScroll: !scroll });
    this.onChange();
  }

  /** Move the focus to the nearest card in the row below (`step` 1) or above (`step` -1). */
  focusRow(step) {
    const origin = this.focusedItem.card.getBoundingClientRect();
    const distances = this.items.map(({ card }) => {
      const { top, left } = card.getBoundingClientRect();
      const rowOffset = step * (top - origin.top);
      return rowOffset > 1 ? 1000 * rowOffset + Math.abs(left - origin.left) : Infinity;
    });
    const nearest = Math.min(...distances);
    if (nearest < Infinity) this.focus(distances.indexOf(nearest));
  }

  select(items, isSelected = true) {
    for (const item of items) {
      this.selection[isSelected ? "add" : "delete"](item);
      item.card.ariaSelected = String(isSelected);
    }
    this.onChange();
  }

  /** Select all of `items`, or deselect them if all are selected. */
  toggle(items) {
    this.select(items, !items.every((item) => this.selection.has(item)));
  }

  clearSelection() {
    this.select([...this.selection], false);
  }

  renderItem(item) {
    const review = getReview(item);
    const state = getState(item);
    const probability = !review && item.probability !== null && formatPercent(item.probability);
    item.card.dataset.state = state;
    item.card.classList.toggle("conflict", Boolean(item.hasConflict));
    item.card.querySelector(".state-label").textContent = STATE_LABELS[state] ?? "";
    item.card.querySelector(".caption").replaceWith(
      createElement(
        "div",
        { className: "caption" },
        createElement(
          "div",
          { className: "name" },
          createItemName(item),
          review?.count > 1 && createElement("b", {}, `×${review.count}`),
          probability && createElement("b", { title: "The model's probability for this name" }, probability),
        ),
        item.guess && !review && createElement("small", {}, `Guess: ${item.guess}`),
        review && review.taxon !== item.taxon && createElement("small", {}, `Model: ${item.taxon}`),
        createElement("small", {}, item.caption),
        review?.note && createElement("small", { className: "note" }, review.note),
      ),
    );
  }

  #createGroup(group, members) {
    const list = createElement("ul", { role: "listbox", ariaMultiSelectable: "true", ariaLabel: "Crops" });
    list.append(...members.map((item) => this.#createCard(item)));
    if (group === undefined) return [list];
    const title = group < 0 ? `${members.length} unlike the others` : `${members.length} similar`;
    const onclick = () => {
      this.toggle(members.filter((item) => this.isSelectable(item)));
      this.focus(this.items.indexOf(members[0]), { scroll: false });
    };
    return [createElement("h2", {}, title, createElement("button", { onclick }, "Select")), list];
  }

  /** Bulk selection skips reviewed items, except in the list of reviewed ones. */
  isSelectable(item) {
    return item.wasReviewed || !getReview(item);
  }

  #createCard(item) {
    item.card = createElement(
      "li",
      { className: "card", role: "option", tabIndex: -1, ariaSelected: "false" },
      item.image_url
        ? createElement("img", { src: item.image_url, alt: "", loading: "lazy", draggable: false })
        : createElement("div", { className: "no-image" }, "No crop"),
      createElement("span", { className: "state-label" }),
      createElement("button", { className: "expand", tabIndex: -1, ariaLabel: "Open the large view" }, "⤢"),
      createElement("div", { className: "caption" }),
    );
    item.card.dataset.id = item.key.id;
    item.card.addEventListener("click", (event) => {
      const index = this.items.indexOf(item);
      const range = this.items.slice(Math.min(this.focusIndex, index), Math.max(this.focusIndex, index) + 1);
      this.focus(index, { scroll: false });
      if (event.target.matches(".expand")) this.onOpen();
      else if (event.shiftKey) this.select(range);
      else this.toggle([item]);
    });
    return item.card;
  }
}
