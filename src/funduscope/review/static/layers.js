// The layer list: visibility, confirmation and the confidence filter.

import { createElement, createSwatch, getElement, setChildren } from "./dom.js";
import { queueEdit } from "./edits.js";
import { formatPercent, formatTitle } from "./formatting.js";
import { GRID_COLOUR, REJECTED_COLOUR } from "./overlay.js";
import {
  getLayerColour,
  isLayerVisible,
  isLesionVisible,
  setLayerHidden,
  state,
  subscribe,
  updateState,
} from "./state.js";

const slider = getElement("min-confidence");

function createToggle(layer, name, colour) {
  const checked = isLayerVisible(layer);
  const onchange = () => setLayerHidden(layer, checked);
  const checkbox = createElement("input", { type: "checkbox", checked, onchange });
  return createElement(
    "label",
    { dataset: { toggle: layer } },
    checkbox,
    createSwatch(colour),
    name,
  );
}

const createLayerRow = (layer, name, colour, statusText, ...buttons) =>
  createElement(
    "div",
    { className: "layer", dataset: { layer } },
    createToggle(layer, name, colour),
    createElement("span", { className: "count" }, statusText),
    buttons,
  );

function createConfirmButton(layer, command, tooltip) {
  const isConfirmed = state.photograph.review.confirmed_layers.includes(layer);
  return createElement(
    "button",
    {
      className: "confirm",
      ariaPressed: isConfirmed,
      title: isConfirmed ? "A label in the exported data set. Click to reopen it." : tooltip,
      disabled: !isConfirmed && !isLayerVisible(layer),
      onclick: () => queueEdit(isConfirmed ? { action: "reopen", layer } : command),
    },
    isConfirmed ? "Confirmed" : "Confirm",
  );
}

function createRejectButton(layer, visibleCount) {
  const title = `Reject the ${visibleCount} visible ${layer.replaceAll("_", " ")}`;
  const onclick = () => queueEdit({ action: "reject_layer", layer });
  const properties = { className: "reject quiet", title, ariaLabel: title, onclick };
  return createElement("button", { ...properties, disabled: !visibleCount }, "✕");
}

function createLesionRow(kind) {
  const lesions = state.photograph.lesions.filter((lesion) => lesion.kind === kind);
  const visibleCount = lesions.filter(isLesionVisible).length;
  const hiddenCount = lesions.length - visibleCount;
  const isAssessed = state.photograph.kinds.includes(kind) || lesions.length > 0;
  const countText = hiddenCount ? `${visibleCount}/${lesions.length}` : visibleCount;
  const tooltip =
    `This layer is complete: accept the ${visibleCount} visible` +
    (hiddenCount ? `, and reject the ${hiddenCount} hidden.` : ".");
  return createLayerRow(
    kind,
    formatTitle(kind),
    getLayerColour(kind),
    isAssessed ? countText : createElement("abbr", { title: "Not assessed" }, "n/a"),
    createRejectButton(kind, visibleCount),
    createConfirmButton(kind, { action: "confirm", layers: [kind] }, tooltip),
  );
}

function createLandmarkRow(layer, name, tooltip) {
  const landmark = state.photograph[layer];
  const button =
    landmark && createConfirmButton(layer, { action: "confirm_landmark", layer }, tooltip);
  return createLayerRow(layer, name, getLayerColour("disc"), landmark ? "" : "not in view", button);
}

function createOverlayToggles() {
  const { candidates, rejected, vessel_layers: vesselLayers, grid } = state.photograph;
  return [
    createToggle("candidates", `Doubtful (${candidates.length})`, "var(--muted)"),
    createToggle("rejected", `Rejected (${rejected.length})`, REJECTED_COLOUR),
    ...vesselLayers.map((layer) => createToggle(layer, formatTitle(layer), getLayerColour(layer))),
    grid && createToggle("grid", grid.is_assumed ? "Grid, in DD" : "ETDRS grid", GRID_COLOUR),
  ];
}

function renderLayers() {
  const { photograph, minConfidence } = state;
  const section = getElement("layer-section");
  section.hidden = !photograph || photograph.is_masked;
  if (section.hidden) return;
  const { kinds, lesions } = photograph;
  const hasUnclassifiedRed =
    kinds.includes("red_lesions") || lesions.some(({ kind }) => kind === "red_lesions");
  const focusedLayer = document.activeElement.closest("[data-toggle]")?.dataset.toggle;
  setChildren(
    getElement("layers"),
    [...(hasUnclassifiedRed ? ["red_lesions"] : []), ...state.config.lesion_kinds].map(
      createLesionRow,
    ),
    createLandmarkRow("disc", "Optic disc", "The disc's outline is correct."),
    createLandmarkRow("fovea", "Fovea", "The fovea's position is correct."),
  );
  setChildren(getElement("overlays"), createOverlayToggles());
  if (focusedLayer) section.querySelector(`[data-toggle=${focusedLayer}] input`)?.focus();
  const isFiltered = (lesion) => isLayerVisible(lesion.kind) && !isLesionVisible(lesion);
  const filteredCount = lesions.filter(isFiltered).length;
  getElement("confirm-all").firstChild.textContent = filteredCount
    ? `Confirm, reject ${filteredCount} hidden`
    : "Confirm lesions";
  slider.value = minConfidence || slider.min;
  const output = getElement("min-confidence-text");
  output.textContent = minConfidence ? `≥ ${formatPercent(minConfidence)}` : "all";
  output.classList.toggle("warning", filteredCount > 0);
}

slider.oninput = () =>
  updateState({ minConfidence: slider.value === slider.min ? 0 : slider.valueAsNumber });
subscribe(["config", "photograph", "hiddenLayers", "minConfidence"], renderLayers);
