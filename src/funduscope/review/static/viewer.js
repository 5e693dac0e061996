// The viewer's canvases: the render loop, and dispatch of pointer events to the active tool.

import * as api from "./api.js";
import { getElement } from "./dom.js";
import { formatPercent } from "./formatting.js";
import { drawLocator } from "./locator.js";
import { drawFindings, drawRuler, drawSelection } from "./overlay.js";
import { isLayerVisible, state, subscribe, updateState } from "./state.js";
import { showToast } from "./status.js";
import { drawPhotograph } from "./tiles.js";
import { drawStroke, TOOLS } from "./tools.js";
import {
  advanceAnimation,
  fitToScreen,
  panBy,
  screenToImage,
  viewport,
  zoomBy,
} from "./viewport.js";

const CLICK_TOLERANCE = 4; // Screen pixels that the pointer may move during a click.
const WHEEL_LINE_HEIGHT = 33; // Pixels, for wheel events whose `deltaMode` is lines.

// Two layers: brightness and contrast apply to the image only, and an edit repaints only the overlay.
const canvas = getElement("viewer");
const overlayContext = canvas.getContext("2d");
const imageContext = getElement("image-layer").getContext("2d", { alpha: false });
let requestedAt = null;
let isImageStale = true;
let pointer = null; // In canvas coordinates.
let gesture = null;
let displayedImage = null;

function redraw() {
  if (requestedAt !== null) return;
  requestedAt = performance.now();
  requestAnimationFrame(() => {
    const isMoving = advanceAnimation(Math.max(8, performance.now() - requestedAt));
    requestedAt = null;
    if (state.photograph && canvas.clientWidth) drawFrame(isMoving);
    if (isMoving) redrawImage();
  });
}

function redrawImage() {
  isImageStale = true;
  redraw();
}

function resetContext(context, [left, top], pixelRatio) {
  context.reset();
  context.setTransform(pixelRatio, 0, 0, pixelRatio, -left * pixelRatio, -top * pixelRatio);
}

function drawFrame(isMoving) {
  const pixelRatio = viewport.scale * devicePixelRatio;
  const bounds = [
    ...screenToImage(0, 0),
    ...screenToImage(canvas.clientWidth, canvas.clientHeight),
  ];
  if (isImageStale) {
    isImageStale = false;
    resetContext(imageContext, bounds, pixelRatio);
    imageContext.imageSmoothingQuality = isMoving || gesture ? "low" : "medium";
    drawPhotograph(imageContext, bounds, pixelRatio, !isMoving, redrawImage);
    drawLocator(bounds);
  }
  resetContext(overlayContext, bounds, pixelRatio);
  drawOverlay(overlayContext);
  getElement("zoom").textContent = formatPercent(pixelRatio);
  const { image, version } = state.photograph;
  Object.assign(canvas.dataset, { image, version, bounds: isMoving ? "" : bounds }); // For tests.
}

function drawOverlay(context) {
  Object.assign(context, { lineJoin: "round", lineCap: "round" });
  const commands = state.pendingEdits.map(({ command }) => command);
  const pendingLandmarks = commands
    .filter(({ position }) => position)
    .map(({ action, position }) => [action, position]);
  if (state.showsOutlines) {
    drawFindings(context, {
      ...Object.fromEntries(pendingLandmarks),
      ...gesture?.draggedLandmarks,
    });
  }
  drawSelection(context);
  if (state.ruler) drawRuler(context, state.ruler);
  for (const command of commands) if (command.points) drawStroke(context, command);
  gesture?.draw?.(context);
  if (pointer) TOOLS[state.tool].hover?.(context, screenToImage(...pointer));
}

function createPanGesture(start, canClick) {
  let last = start;
  return {
    move() {
      const distance = Math.hypot(pointer[0] - start[0], pointer[1] - start[1]);
      if (last === start && distance < CLICK_TOLERANCE) return;
      panBy(pointer[0] - last[0], pointer[1] - last[1]);
      last = pointer;
    },
    release() {
      if (last !== start)
        redrawImage(); // At full quality.
      else if (canClick) TOOLS[state.tool].click?.(screenToImage(...start));
    },
  };
}

canvas.onpointerdown = (event) => {
  if (!state.photograph) return;
  pointer = [event.offsetX, event.offsetY];
  const usesTool = event.button === 0 && !event.shiftKey;
  const toolGesture = usesTool && TOOLS[state.tool].press?.(screenToImage(...pointer));
  gesture = toolGesture || createPanGesture(pointer, usesTool);
  canvas.setPointerCapture(event.pointerId);
  if (gesture.draw) redraw();
};

canvas.onpointermove = (event) => {
  if (!state.photograph) return;
  pointer = [event.offsetX, event.offsetY];
  const tool = TOOLS[state.tool];
  if (gesture) gesture.move(screenToImage(...pointer));
  else canvas.style.cursor = tool.getCursor(screenToImage(...pointer));
  if (gesture || tool.hover) redraw();
};

canvas.onpointerup = () => gesture?.release();
canvas.onlostpointercapture = () => {
  if (gesture?.draw || gesture?.draggedLandmarks) redraw();
  gesture = null;
};
canvas.onpointerleave = () => {
  pointer = null;
  redraw();
};
canvas.oncontextmenu = (event) => event.preventDefault();
canvas.onwheel = (event) => {
  event.preventDefault();
  const pinchFactor = event.ctrlKey ? 4 : 1; // Browsers report a pinch as Ctrl and the wheel.
  const pixels = event.deltaY * (event.deltaMode ? WHEEL_LINE_HEIGHT : 1) * pinchFactor;
  if (state.photograph) zoomBy(Math.exp(-pixels / 450), event.offsetX, event.offsetY);
};

function resetViewOnImageChange() {
  if (state.photograph && state.photograph.image !== displayedImage) {
    gesture = null; // A stroke started on one image must not be applied to the next.
    fitToScreen(true);
  }
  displayedImage = state.photograph?.image;
}

async function fetchVessels() {
  const { photograph, vessels } = state;
  if (!photograph?.vessel_layers.some(isLayerVisible) || vessels?.image === photograph.image)
    return;
  const { image } = photograph;
  try {
    updateState({ vessels: { image, outlines: await api.getJson("vessels", { image }) } });
  } catch ({ message }) {
    showToast(message);
  }
}

new ResizeObserver(() => {
  for (const { canvas: layer } of [overlayContext, imageContext]) {
    layer.width = Math.round(canvas.clientWidth * devicePixelRatio);
    layer.height = Math.round(canvas.clientHeight * devicePixelRatio);
  }
  if (state.photograph && viewport.isFitted) fitToScreen(true);
  redrawImage();
}).observe(canvas);

viewport.onmove = redrawImage;
subscribe(["photograph"], resetViewOnImageChange);
subscribe(["photograph", "hiddenLayers"], fetchVessels);
subscribe(["preview", "alignedPreview"], redrawImage);
subscribe(
  Object.keys(state).filter((key) => key !== "pendingEdits"),
  redraw,
);
// Only strokes and landmarks are drawn while pending. Any other frame would delay the response.
subscribe(["pendingEdits"], () => {
  const commands = state.pendingEdits.map(({ command }) => command);
  if (!commands.length || commands.some(({ points, position }) => points || position)) redraw();
});
