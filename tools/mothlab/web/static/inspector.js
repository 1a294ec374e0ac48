// The large view of one visit or flight: its image, scale, facts and candidate names.
import { createElement, createName, find, formatPercent } from "./dom.js";
import { getJson } from "./http.js";

const SCALE_LENGTHS_MM = [50, 20, 10, 5, 2, 1];
const image = find("#large-image");
let current = { item: null, details: null, showsFrame: false };

/** Show `item`. `onCandidate(index)` is called when one of its candidates is clicked. */
export async function inspectItem(item, onCandidate) {
  find("#inspector").hidden = !item;
  if (item === current.item) return;
  const view = (current = { item, details: null, showsFrame: false });
  if (!item) return;
  renderImage();
  find("#facts").replaceChildren();
  find("#candidates").replaceChildren(createElement("li", { className: "muted" }, "Loading…"));
  try {
    // Skip the items that a held arrow key passes over.
    await new Promise((resolve) => setTimeout(resolve, 40));
    if (view !== current) return;
    view.details = await getJson("/review/details", item.key);
    if (view === current) renderDetails(onCandidate);
  } catch (error) {
    if (view === current) find("#candidates").replaceChildren(createElement("li", {}, error.message));
  }
}

/** Return candidate `index` of the inspected item, if it is on screen. */
export const getCandidate = (index) => current.details?.candidates[index];

/** Switch between the crop and the frame around it. */
export function toggleFrame() {
  current.showsFrame = Boolean(current.details?.frame_url) && !current.showsFrame;
  renderImage();
}

function renderDetails(onCandidate) {
  const { facts, candidates } = current.details;
  const factElements = facts.flatMap(([name, value]) => [createElement("dt", {}, name), createElement("dd", {}, value)]);
  find("#facts").replaceChildren(...factElements);
  const candidateElements = candidates.map(({ taxon, rank, probability, description }, index) => {
    const button = createElement(
      "button",
      { onclick: () => onCandidate(index) },
      createElement("kbd", {}, String(index + 1)),
      createElement("span", { className: "label" }, createName(taxon, rank), createElement("small", {}, description)),
      probability !== null && createElement("b", {}, formatPercent(probability)),
      probability !== null && createElement("progress", { value: probability }),
    );
    return createElement("li", {}, button);
  });
  if (!candidates.length) candidateElements.push(createElement("li", { className: "muted" }, "None."));
  find("#candidates").replaceChildren(...candidateElements);
  renderImage();
}

function renderImage() {
  const { item, details, showsFrame } = current;
  const url = showsFrame ? details.frame_url : item.image_url;
  if (image.getAttribute("src") !== url) {
    // Otherwise the previous insect stays visible, under this one's name, until the image has loaded.
    image.removeAttribute("src");
    if (url) image.src = url;
  }
  find("#no-image").hidden = Boolean(url);
  find("#frame-toggle").hidden = !details?.frame_url;
  find("#frame-toggle").ariaPressed = String(showsFrame);
  renderScale();
}

function renderScale() {
  const scale = find("#scale");
  const widthMm = !current.showsFrame && image.naturalWidth && current.details?.crop_width_mm;
  scale.hidden = !widthMm;
  if (!widthMm) return;
  // The image is letterboxed by object-fit: contain.
  const widthPx = Math.min(image.clientWidth, (image.clientHeight * image.naturalWidth) / image.naturalHeight);
  const lengthMm = SCALE_LENGTHS_MM.find((length) => length <= widthMm / 3) ?? 1;
  scale.style.width = `${(widthPx * lengthMm) / widthMm}px`;
  scale.textContent = `${lengthMm} mm`;
}

image.addEventListener("load", renderScale);
new ResizeObserver(renderScale).observe(image);
