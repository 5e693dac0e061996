// The context bar below the viewer, with the actions of the active tool.

import { createActionButton } from "./controls.js";
import { createElement, createSwatch, getElement, setChildren } from "./dom.js";
import {
  ABBREVIATIONS,
  BOX_COLOURS,
  formatDistance,
  formatSingular,
  formatTitle,
} from "./formatting.js";
import { getLayerColour, getSelectedLesion, getVisibleLesions, state, subscribe } from "./state.js";

const createHint = (text) => createElement("span", { className: "muted", title: text }, text);

/** A digit-key button. CSS shows `abbreviation` in place of `label` when the bar is narrow. */
function createChoiceButton(index, colour, label, abbreviation) {
  const button = createActionButton(
    `pick-${index}`,
    colour && createSwatch(colour),
    createElement("span", { className: "full" }, label),
    createElement("span", { className: "abbreviated" }, abbreviation),
  );
  return Object.assign(button, { title: label });
}

const createKindButtons = () =>
  state.config.lesion_kinds.map((kind, index) =>
    createChoiceButton(index, getLayerColour(kind), formatSingular(kind), ABBREVIATIONS[kind]),
  );

const createSizeButtons = () => [
  createActionButton("shrink-brush", "−"),
  createActionButton("grow-brush", "+"),
];

function createSelectBar() {
  const lesions = getVisibleLesions();
  const lesion = getSelectedLesion();
  if (!lesion) {
    return [
      lesions.length > 0 && createActionButton("next-lesion", "Go through the lesions"),
      createHint("Click a lesion to accept, reject or reclassify it. Drag to pan, scroll to zoom."),
    ];
  }
  return [
    createActionButton("accept", "Accept"),
    lesion.group !== "rejected" && createActionButton("reject", "Reject"),
    ...createKindButtons(),
    createHint(`${lesions.indexOf(lesion) + 1} of ${lesions.length}`),
  ];
}

function createLandmarkBar() {
  const missing = ["fovea", "disc"].find((name) => !state.photograph[name]);
  return [
    state.photograph.disc && createActionButton("no-disc", "Disc is out of view"),
    state.photograph.fovea && createActionButton("no-fovea", "Fovea is out of view"),
    createHint(
      missing ? `Click to place the ${missing}.` : "Drag the disc, its dashed rim or the fovea.",
    ),
  ];
}

const BAR_FACTORIES = {
  select: createSelectBar,
  click: () => [...createKindButtons(), createHint("Click a lesion; click again to extend it.")],
  brush: () => [...createKindButtons(), ...createSizeButtons()],
  eraser: () => [
    ...createKindButtons(),
    createChoiceButton(state.config.lesion_kinds.length, null, "Most covered", "Auto"),
    ...createSizeButtons(),
    createHint("Erases from one layer."),
  ],
  region: () => [createHint("Drag a rectangle to reject the visible lesions inside it.")],
  signs: () => [
    ...Object.values(state.config.signs).map(({ label, abbreviation }, index) =>
      createChoiceButton(index, null, formatTitle(label), abbreviation),
    ),
    createHint("Click to mark; click a mark to remove it."),
  ],
  landmarks: createLandmarkBar,
  ruler: () => [
    state.ruler && createElement("output", {}, formatDistance(...state.ruler, state.photograph)),
    createHint("Drag to measure. DD: disc diameters."),
  ],
  boxes: () => [
    ...Object.entries(BOX_COLOURS).map(([name, colour], index) =>
      createChoiceButton(index, colour, formatTitle(name), formatTitle(name).slice(0, 4)),
    ),
    createHint("Click a box's centre to remove it."),
  ],
};

function renderToolbar() {
  const { photograph, tool } = state;
  const isMasked = photograph?.is_masked && tool !== "ruler";
  const content = isMasked
    ? createHint("Drag to pan, scroll to zoom.")
    : photograph && BAR_FACTORIES[tool]();
  setChildren(getElement("actions"), content);
}

subscribe(
  ["photograph", "tool", "selectedKey", "hiddenLayers", "minConfidence", "ruler"],
  renderToolbar,
);
