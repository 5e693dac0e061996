// All photographs of the visit, by eye: a column beside the viewer, or side by side in its place.

import { createActionButton } from "./controls.js";
import { createElement, getElement, setChildren } from "./dom.js";
import { formatTitle } from "./formatting.js";
import { openImage } from "./navigation.js";
import { drawLesion } from "./overlay.js";
import { loadPreview } from "./previews.js";
import { isLayerVisible, state, subscribe, updateState } from "./state.js";

const MIN_OUTLINED_WIDTH = 240; // Screen pixels. In a smaller field, outlines hide the retina.

const container = getElement("fields");
let canvases = new Map(); // Image name -> canvas, reused so that an edit causes no flicker.

async function drawField(photograph) {
  const canvas = canvases.get(photograph.image);
  let preview;
  try {
    preview = await loadPreview(photograph);
  } catch ({ message }) {
    photograph.error = message;
    return renderFields();
  }
  const { clientWidth, clientHeight } = canvas;
  const isOutlined =
    state.showsOutlines && Math.min(clientWidth, clientHeight) >= MIN_OUTLINED_WIDTH;
  const lesions = isOutlined ? photograph.lesions.filter(({ kind }) => isLayerVisible(kind)) : [];
  const drawnState = JSON.stringify([
    [clientWidth, clientHeight, preview.displayMode, photograph.source_version],
    lesions.map(({ key, kind, confirmed }) => [key, kind, confirmed]),
  ]);
  if (canvas.drawnState === drawnState || preview.displayMode !== state.displayMode) return;
  canvas.drawnState = drawnState;
  canvas.width = Math.round(clientWidth * devicePixelRatio);
  canvas.height = Math.round(clientHeight * devicePixelRatio);
  const [left, top, right, bottom] = photograph.field.box;
  const scale = Math.min(canvas.width / (right - left), canvas.height / (bottom - top));
  const context = canvas.getContext("2d");
  context.translate(canvas.width / 2, canvas.height / 2);
  context.scale(scale, scale);
  context.translate(-(left + right) / 2, -(top + bottom) / 2);
  context.imageSmoothingQuality = "medium";
  context.drawImage(preview.bitmap, 0, 0, photograph.width, photograph.height);
  for (const lesion of lesions) drawLesion(context, lesion);
}

function drawFields() {
  if (container.hidden) return;
  for (const photograph of state.visit.photographs) if (!photograph.error) drawField(photograph);
}

function createFieldButton({ image, error, result }) {
  const onclick = () => {
    updateState({ isSideBySide: false });
    if (image !== state.image) openImage(image);
  };
  return createElement(
    "button",
    {
      className: "field",
      title: image,
      ariaCurrent: image === state.image,
      dataset: { image, tone: result.tone },
      onclick,
    },
    error ? createElement("span", { className: "muted" }, "Cannot be shown") : canvases.get(image),
    createElement("b", {}, result.status === "done" && "✓ ", result.headline),
  );
}

function createEyeGroup(eye, photographs) {
  return createElement(
    "div",
    { className: "eye", dataset: { eye } },
    createElement("h3", {}, `${formatTitle(eye)} eye`),
    photographs.length
      ? photographs.map(createFieldButton)
      : createElement("p", { className: "warning" }, "No photograph"),
  );
}

function renderFields() {
  const { visit, isSideBySide } = state;
  container.hidden = !visit?.patient;
  if (container.hidden) return updateState({ isSideBySide: false });
  canvases = new Map(
    visit.photographs.map(({ image }) => [image, canvases.get(image) ?? createElement("canvas")]),
  );
  const byEye = Object.groupBy(visit.photographs, ({ eye }) => eye ?? "unknown");
  // The right eye comes first, as seen when facing the patient.
  const groups = Object.entries({ right: [], left: [], ...byEye });
  const { scrollTop } = container;
  setChildren(
    container,
    createActionButton("side-by-side", isSideBySide ? "Enlarge" : "All"),
    groups.map(([eye, photographs]) => createEyeGroup(eye, photographs)),
  );
  container.scrollTop = scrollTop;
  requestAnimationFrame(() => setTimeout(drawFields)); // After the viewer's frame.
}

new ResizeObserver(drawFields).observe(container);
subscribe(["isSideBySide"], () => {
  document.body.classList.toggle("side-by-side", state.isSideBySide);
});
subscribe(["visit", "isSideBySide"], renderFields);
subscribe(["displayMode", "showsOutlines", "hiddenLayers"], drawFields);
