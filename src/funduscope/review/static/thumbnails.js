// Lesion thumbnails, each drawn lazily when it scrolls into view.

import { createElement, getElement, updateChildren } from "./dom.js";
import { ABBREVIATIONS, formatPercent, formatSingular } from "./formatting.js";
import { getLayerColour, getVisibleLesions, state, subscribe, updateState } from "./state.js";
import { focusOnLesion } from "./viewport.js";

const THUMBNAIL_SIZE = 74;
const MIN_CROP_FRACTION = 0.028; // Of the field diameter.
const VERTICAL_OFFSET = 0.1; // Fraction of the crop, so that the caption does not cover the lesion.
const GROUP_MARKS = { candidates: "?", rejected: "✕" };

const container = getElement("thumbnails");
const lesionByButton = new WeakMap();
let buttons = new Map();

const visibilityObserver = new IntersectionObserver(
  (entries) => {
    for (const { isIntersecting, target } of entries) if (isIntersecting) drawThumbnail(target);
  },
  { root: container, rootMargin: "0px 300px" },
);

export function selectLesion(lesion) {
  if (!lesion) return;
  updateState({ selectedKey: lesion.key, tool: "select", isSideBySide: false });
  focusOnLesion(lesion);
}

function drawThumbnail(button) {
  visibilityObserver.unobserve(button);
  if (!button.isConnected || !state.preview) return;
  const { photograph, preview } = state;
  const { x, y, size } = lesionByButton.get(button);
  const scale = preview.bitmap.width / photograph.width;
  const cropSize = scale * Math.max(1.6 * size, MIN_CROP_FRACTION * photograph.field.diameter);
  const corner = [
    (x + 0.5) * scale - cropSize / 2,
    (y + 0.5) * scale - cropSize * (0.5 - VERTICAL_OFFSET),
  ];
  const pixels = Math.round(THUMBNAIL_SIZE * devicePixelRatio);
  const canvas = createElement("canvas", { width: pixels, height: pixels });
  canvas
    .getContext("2d")
    .drawImage(preview.bitmap, ...corner, cropSize, cropSize, 0, 0, pixels, pixels);
  button.prepend(canvas);
}

function createThumbnail(lesion) {
  const { kind, confirmed, confidence, group } = lesion;
  const confidenceText =
    GROUP_MARKS[group] ?? (confirmed ? "✓" : formatPercent(Math.min(confidence, 0.99)));
  const button = createElement(
    "button",
    {
      title: formatSingular(kind),
      colour: getLayerColour(kind),
      tabIndex: -1,
      onclick: () => selectLesion(lesion),
    },
    createElement("span", {}, createElement("b", {}, ABBREVIATIONS[kind]), confidenceText),
  );
  Object.assign(button.dataset, { key: lesion.key, group });
  lesionByButton.set(button, lesion);
  visibilityObserver.observe(button);
  return button;
}

function renderThumbnails() {
  const getCacheKey = ({ key, kind, confirmed, group }) => `${key} ${kind} ${confirmed} ${group}`;
  const previousButtons = buttons;
  buttons = new Map(
    getVisibleLesions().map((lesion) => [
      getCacheKey(lesion),
      previousButtons.get(getCacheKey(lesion)) ?? createThumbnail(lesion),
    ]),
  );
  for (const [key, button] of previousButtons)
    if (!buttons.has(key)) visibilityObserver.unobserve(button);
  const emptyText = state.photograph?.lesions.length
    ? "All lesions are hidden."
    : "No lesions are marked.";
  updateChildren(
    container,
    buttons.size ? [...buttons.values()] : [createElement("p", {}, emptyText)],
  );
  markSelected();
}

function markSelected() {
  for (const button of buttons.values()) {
    button.ariaCurrent = button.dataset.key === state.selectedKey ? "true" : null;
  }
}

subscribe(["preview"], () => {
  visibilityObserver.disconnect();
  buttons = new Map();
  if (!state.selectedKey) container.scrollLeft = 0;
});
subscribe(["photograph", "preview", "hiddenLayers", "minConfidence"], renderThumbnails);
subscribe(["selectedKey"], () => {
  markSelected();
  container
    .querySelector("[aria-current=true]")
    ?.scrollIntoView({ inline: "center", block: "nearest" });
});
container.onwheel = ({ deltaY }) => (container.scrollLeft += deltaY);
