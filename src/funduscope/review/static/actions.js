// The registry of actions that keys and buttons trigger.
//
// `isActive` gives a button's pressed state. An `isGlobal` action also works without a photograph,
// and an `isRepeatable` one accepts key auto-repeat and the second click of a double click.

import { openAssignDialog, openRemoveDialog } from "./dialogs.js";
import { resetAdjustments, toggleFlicker } from "./display.js";
import { getElement } from "./dom.js";
import { discardEdits, queueEdit, retrySave } from "./edits.js";
import { BOX_COLOURS } from "./formatting.js";
import { getAdjacentEntry, openAdjacentField, openEntry, openImage } from "./navigation.js";
import {
  getOtherFields,
  getSelectedLesion,
  getVerdict,
  getVisibleLesions,
  isLayerVisible,
  setLayerHidden,
  state,
  subscribe,
  updateState,
} from "./state.js";
import { showToast } from "./status.js";
import { selectLesion } from "./thumbnails.js";
import {
  setEdemaRisk,
  setGrade,
  toggleOtherDisease,
  toggleUngradable,
  withdrawGrades,
} from "./verdict.js";
import { fitToScreen, moveTo, viewport, zoomBy } from "./viewport.js";
import { proceed } from "./workflow.js";

const DISPLAY_MODES = ["colour", "red_free", "enhanced"];
const TOOL_KEYS = {
  select: ["V", "Select, and drag to pan"],
  click: ["C", "Add a lesion with a click"],
  brush: ["B", "Brush"],
  eraser: ["E", "Eraser"],
  region: ["Q", "Reject all lesions in a region"],
  signs: ["S", "Mark new vessels and other signs"],
  landmarks: ["L", "Place disc and fovea"],
  ruler: ["M", "Ruler"],
  boxes: ["T", "Mark boxes to teach isri"],
};

const mapToActions = (values, createEntry) => Object.fromEntries(values.map(createEntry));

function getAdjacentLesion(offset) {
  const lesions = getVisibleLesions();
  const index = lesions.findIndex(({ key }) => key === state.selectedKey);
  return lesions[index < 0 ? 0 : index + offset];
}

/** Queue `command` for the selected lesion and select the next, without awaiting the response. */
function judgeSelectedLesion(command) {
  const lesion = state.tool === "select" && getSelectedLesion();
  if (!lesion) return showToast("Select a lesion first: click it, or press →.");
  const next = getAdjacentLesion(1);
  queueEdit({ ...command, lesion: lesion.key });
  if (next && !viewport.isFitted) selectLesion(next);
  else updateState({ selectedKey: next?.key ?? null });
}

/** The state key that the digit keys set for the active tool, and its possible values. */
function getClassChoices() {
  if (state.tool === "boxes") return ["boxClass", Object.keys(BOX_COLOURS)];
  if (state.tool === "signs") return ["sign", Object.keys(state.config.signs)];
  if (state.tool === "eraser") return ["eraserKind", [...state.config.lesion_kinds, null]];
  return ["kind", state.config.lesion_kinds];
}

function chooseClass(index) {
  const [key, values] = getClassChoices();
  if (index >= values.length) return;
  const value = values[index];
  if (state.config.lesion_kinds.includes(value)) setLayerHidden(value, false);
  if (state.tool === "select") judgeSelectedLesion({ action: "reclassify", kind: value });
  else updateState({ [key]: value });
}

function isClassChosen(index) {
  if (!state.config) return false;
  const [key, values] = getClassChoices();
  const chosen = state.tool === "select" ? getSelectedLesion()?.kind : state[key];
  return index < values.length && values[index] === chosen;
}

function confirmLesionLayers() {
  const { lesions, kinds } = state.photograph;
  const visibleKeys = new Set(getVisibleLesions().map(({ key }) => key));
  const hasUnclassifiedRed = lesions.some(
    ({ key, kind }) => kind === "red_lesions" && visibleKeys.has(key),
  );
  queueEdit({ action: "confirm", layers: hasUnclassifiedRed ? ["red_lesions"] : kinds });
}

const resizeBrush = (factor) =>
  updateState({ brushRadius: Math.min(Math.max(state.brushRadius * factor, 1.5), 80) });

const toggleLayer = (layer) => setLayerHidden(layer, isLayerVisible(layer));

function showTab(tab) {
  const previousTool = state.tool === "boxes" ? "select" : state.tool;
  updateState({ tab, tool: tab === "teach" ? "boxes" : previousTool });
}

function cycleDisplayMode() {
  const index = (DISPLAY_MODES.indexOf(state.displayMode) + 1) % DISPLAY_MODES.length;
  updateState({ displayMode: DISPLAY_MODES[index] });
}

// Keep the box tool and its tab in sync, and make the layer that is drawn on visible.
subscribe(["tool", "kind"], () => {
  if ((state.tool === "boxes") !== (state.tab === "teach")) {
    updateState({ tab: state.tool === "boxes" ? "teach" : "result" });
  }
  if (["click", "brush"].includes(state.tool)) setLayerHidden(state.kind, false);
});

const NAVIGATION_ACTIONS = {
  proceed: { keys: ["Enter"], help: "Next field; sign and go on", isGlobal: true, run: proceed },
  next: {
    keys: ["N", "ArrowDown", "PageDown"],
    help: "Next patient",
    isGlobal: true,
    isRepeatable: true,
    run: () => openEntry(getAdjacentEntry(1)),
  },
  previous: {
    keys: ["P", "ArrowUp", "PageUp"],
    help: "Previous patient",
    isGlobal: true,
    isRepeatable: true,
    run: () => openEntry(getAdjacentEntry(-1)),
  },
  "next-field": {
    keys: ["."],
    help: "Next photograph of the visit",
    isGlobal: true,
    run: () => openAdjacentField(1),
  },
  "previous-field": {
    keys: [","],
    help: "Previous photograph of the visit",
    isGlobal: true,
    run: () => openAdjacentField(-1),
  },
  "side-by-side": {
    keys: ["O"],
    help: "Both eyes side by side",
    isGlobal: true,
    run: () => updateState({ isSideBySide: !state.isSideBySide }),
  },
  "toggle-worklist": {
    keys: ["W"],
    help: "Show or hide the worklist",
    hidesKey: true,
    isGlobal: true,
    run: () => document.body.classList.toggle("no-worklist"),
  },
  "next-lesion": {
    keys: ["ArrowRight"],
    help: "Next lesion",
    isRepeatable: true,
    run: () => selectLesion(getAdjacentLesion(1)),
  },
  "previous-lesion": {
    keys: ["ArrowLeft"],
    help: "Previous lesion",
    isRepeatable: true,
    run: () => selectLesion(getAdjacentLesion(-1)),
  },
  ...mapToActions(["result", "measurements", "history", "teach"], (tab) => [
    `tab-${tab}`,
    { run: () => showTab(tab), isActive: () => state.tab === tab },
  ]),
};

const EDIT_ACTIONS = {
  accept: {
    keys: ["A"],
    help: "Accept the lesion",
    run: () => judgeSelectedLesion({ action: "accept" }),
  },
  reject: {
    keys: ["X", "Delete", "Backspace"],
    help: "Reject the lesion",
    run: () => judgeSelectedLesion({ action: "reject" }),
  },
  ...mapToActions([0, 1, 2, 3, 4], (index) => [
    `pick-${index}`,
    {
      keys: [`${index + 1}`],
      help: index === 0 && "Reclassify, or choose what to mark",
      keyLabel: "1 – 5",
      run: () => chooseClass(index),
      isActive: () => isClassChosen(index),
    },
  ]),
  "confirm-all": {
    keys: ["K"],
    help: "Confirm the lesion layers as shown",
    run: confirmLesionLayers,
  },
  ...mapToActions([0, 1, 2, 3, 4], (grade) => [
    `grade-${grade}`,
    {
      keys: [`Shift+${grade}`],
      help: grade === 0 && "Your grade",
      keyLabel: "Shift+0 – 4",
      hidesKey: true,
      run: () => setGrade(grade),
      isActive: () => getVerdict().grade === grade && !getVerdict().ungradable,
    },
  ]),
  ...mapToActions([0, 1, 2], (risk) => [
    `edema-${risk}`,
    {
      run: () => setEdemaRisk(risk),
      isActive: () => getVerdict().dme_risk === risk && !getVerdict().ungradable,
    },
  ]),
  "withdraw-grades": { run: withdrawGrades },
  "other-disease": { run: toggleOtherDisease, isActive: () => Boolean(getVerdict().other_disease) },
  ungradable: {
    keys: ["U"],
    help: "Ungradable; again to restore the grade",
    run: toggleUngradable,
    isActive: () => Boolean(getVerdict().ungradable),
  },
  undo: {
    keys: ["Ctrl+Z"],
    help: "Undo",
    hidesKey: true,
    run: () => queueEdit({ action: "undo" }, getOtherFields()),
  },
  redo: {
    keys: ["Ctrl+Y", "Ctrl+Shift+Z"],
    help: "Redo",
    hidesKey: true,
    run: () => queueEdit({ action: "redo" }, getOtherFields()),
  },
  ...mapToActions(Object.entries(TOOL_KEYS), ([tool, [key, help]]) => [
    `tool-${tool}`,
    {
      keys: [key],
      help,
      run: () => updateState({ tool, showsOutlines: true, isSideBySide: false }),
      isActive: () => state.tool === tool,
    },
  ]),
  "shrink-brush": {
    keys: ["["],
    help: "Smaller brush",
    isRepeatable: true,
    run: () => resizeBrush(1 / 1.3),
  },
  "grow-brush": {
    keys: ["]"],
    help: "Larger brush",
    isRepeatable: true,
    run: () => resizeBrush(1.3),
  },
  deselect: {
    keys: ["Escape"],
    run: () => updateState({ selectedKey: null, tool: "select", ruler: null, isSideBySide: false }),
  },
  "no-disc": { run: () => queueEdit({ action: "disc", position: null }) },
  "no-fovea": { run: () => queueEdit({ action: "fovea", position: null }) },
};

const DISPLAY_ACTIONS = {
  "next-mode": { keys: ["R"], help: "Colour, red-free or enhanced", run: cycleDisplayMode },
  ...mapToActions(DISPLAY_MODES, (displayMode) => [
    `mode-${displayMode}`,
    { run: () => updateState({ displayMode }), isActive: () => state.displayMode === displayMode },
  ]),
  "reset-adjustments": { isGlobal: true, run: resetAdjustments },
  outlines: {
    keys: ["H"],
    help: "Hide or show all outlines",
    run: () => updateState({ showsOutlines: !state.showsOutlines }),
    isActive: () => state.showsOutlines,
  },
  candidates: { keys: ["D"], help: "Doubtful candidates", run: () => toggleLayer("candidates") },
  grid: { keys: ["G"], help: "ETDRS grid", run: () => toggleLayer("grid") },
  flicker: { keys: ["J"], help: "Flicker with the previous visit", run: toggleFlicker },
  fit: { keys: ["F"], help: "Fit the photograph", run: () => fitToScreen() },
  "full-resolution": {
    keys: ["Z"],
    help: "Full resolution",
    run: () => moveTo(viewport.x, viewport.y, 1 / devicePixelRatio),
  },
  "zoom-in": {
    keys: ["+", "="],
    help: "Zoom in, as does the wheel",
    isRepeatable: true,
    run: () => zoomBy(1.5),
  },
  "zoom-out": { keys: ["-"], help: "Zoom out", isRepeatable: true, run: () => zoomBy(1 / 1.5) },
};

const COHORT_ACTIONS = {
  upload: { isGlobal: true, run: () => getElement("files").click() },
  assign: { isGlobal: true, run: openAssignDialog },
  remove: { isGlobal: true, run: openRemoveDialog },
  reload: { isGlobal: true, run: () => (state.image ? openImage(state.image) : location.reload()) },
  retry: { isGlobal: true, run: retrySave },
  discard: {
    isGlobal: true,
    run() {
      discardEdits();
      openImage(state.image);
    },
  },
  help: {
    keys: ["?"],
    help: "This list",
    isGlobal: true,
    run: () => getElement("help").showModal(),
  },
};

export const ACTIONS = {
  ...NAVIGATION_ACTIONS,
  ...EDIT_ACTIONS,
  ...DISPLAY_ACTIONS,
  ...COHORT_ACTIONS,
};
