// The Teach tab: box counts, training an `isri` model, and its prediction.

import * as api from "./api.js";
import { createActionButton } from "./controls.js";
import {
  createElement,
  createMutedText,
  createSection,
  createSwatch,
  createTable,
  createWarning,
  getElement,
  setChildren,
} from "./dom.js";
import { BOX_COLOURS, formatTitle } from "./formatting.js";
import { state, subscribe, updateState } from "./state.js";

let status = null; // Box counts by image and class, and the trained model.
let progressText = null;
let errorMessage = null;
let showsPrediction = false; // Whether the overlay shows the trained model's findings.

async function runTask(description, task) {
  [progressText, errorMessage] = [description, null];
  renderTrainingTab();
  await task().catch(({ message }) => (errorMessage = message));
  progressText = null;
  renderTrainingTab();
}

async function fetchPrediction() {
  const { image } = state.photograph;
  const trainedFindings = showsPrediction
    ? await api.getJson("training/prediction", { image })
    : null;
  if (state.photograph?.image === image) updateState({ trainedFindings });
}

const loadStatus = () =>
  runTask("Counting boxes…", async () => {
    status = await api.getJson("training");
    await fetchPrediction();
  });

const trainModel = () =>
  runTask("Learning, about a second a photograph…", async () => {
    status.model = await api.postJson("training");
    showsPrediction = true;
    await fetchPrediction();
  });

function createClassRow([name, colour], index) {
  const { image, boxes } = state.photograph;
  status.box_counts[image] ??= {};
  status.box_counts[image][name] = boxes.filter(({ label }) => label === name).length;
  const total = Object.values(status.box_counts).reduce(
    (sum, counts) => sum + (counts[name] ?? 0),
    0,
  );
  const row = createActionButton(`pick-${index}`);
  row.className = "class";
  return setChildren(
    row,
    createSwatch(colour),
    formatTitle(name),
    createElement("progress", { max: status.min_box_count, value: total }),
    createElement("span", { className: "count" }, `${total} / ${status.min_box_count}`),
  );
}

function createModelSections({ features, command }) {
  const onchange = () => {
    showsPrediction = !showsPrediction;
    runTask("Looking…", fetchPrediction);
  };
  const countLesions = (kind) =>
    state.trainedFindings.lesions.filter((lesion) => lesion.kind === kind).length;
  return [
    createSection(
      "The learnt model",
      createElement(
        "label",
        {},
        createElement("input", { type: "checkbox", checked: showsPrediction, onchange }),
        " Show what it finds here",
      ),
      state.trainedFindings &&
        createTable(
          ["hard_exudates", "hemorrhages"].map((kind) => [formatTitle(kind), countLesions(kind)]),
        ),
      createMutedText("A trial: the stored results stay as they are. To use the model, run"),
      createElement("code", {}, command),
    ),
    createSection(
      "Selected features",
      createTable(
        Object.entries(features).map(([name, selectedFeatures]) => [
          formatTitle(name),
          selectedFeatures.join(", "),
        ]),
      ),
      createElement(
        "a",
        { href: "training-report", target: "_blank" },
        "Confusion matrices and weights",
      ),
    ),
  ];
}

function renderTrainingTab() {
  if (!state.photograph) return;
  setChildren(
    getElement("tab-teach"),
    createSection(
      "Teach isri your camera",
      createMutedText(
        "Mark boxes of each class, over several photographs. Background is retina with none of the others.",
      ),
      status && Object.entries(BOX_COLOURS).map(createClassRow),
      createElement(
        "button",
        {
          id: "train",
          disabled: Boolean(progressText) || state.pendingEdits.length > 0,
          onclick: trainModel,
        },
        progressText ?? "Learn from the boxes",
      ),
      errorMessage && createWarning(errorMessage),
    ),
    status?.model && createModelSections(status.model),
  );
}

subscribe(["tab"], () => state.tab === "teach" && loadStatus());
subscribe(
  ["isLoading"],
  () =>
    state.tab === "teach" &&
    showsPrediction &&
    state.photograph &&
    !state.isLoading &&
    runTask("Looking…", fetchPrediction),
);
subscribe(["photograph", "pendingEdits"], () => state.tab === "teach" && renderTrainingTab());
