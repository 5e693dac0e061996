// Pointer handlers of each tool. Points are [x, y] in image coordinates.
//
// `press` may return a gesture, with `move`, `release` and optionally `draw`. If it does not,
// dragging pans, and a press without a drag is a `click`.

import { queueEdit } from "./edits.js";
import {
  createCirclePath,
  drawBox,
  getOutlinePath,
  strokePath,
  strokeWithHalo,
} from "./overlay.js";
import { getLayerColour, getVisibleLesions, state, updateState } from "./state.js";
import { viewport } from "./viewport.js";

const HIT_TOLERANCE = 9; // Screen pixels.
const DEFAULT_DISC_FRACTION = 0.145; // Of the field diameter, for a disc that was not detected.

const hitTestContext = document.createElement("canvas").getContext("2d");
const getDistance = ([x, y], other) => Math.hypot(x - other.x, y - other.y);
const isNear = (point, other) => getDistance(point, other) * viewport.scale < HIT_TOLERANCE;

function findLesionAt(point) {
  const containsPoint = (lesion) =>
    getDistance(point, lesion) < lesion.size &&
    hitTestContext.isPointInPath(getOutlinePath(lesion.outlines), ...point);
  return getVisibleLesions()
    .filter((lesion) => isNear(point, lesion) || containsPoint(lesion))
    .sort((first, second) => getDistance(point, first) - getDistance(point, second))[0];
}

export function drawStroke(context, { action, kind, points, radius }) {
  const path = new Path2D();
  for (const point of [points[0], ...points]) path.lineTo(...point);
  const colour = action === "brush" ? getLayerColour(kind) : "#000";
  context.globalAlpha = 0.4;
  strokePath(context, path, colour, 2 * radius * viewport.scale);
  context.globalAlpha = 1;
}

const createStrokeTool = (action, getKind) => ({
  getCursor: () => "none",
  press(point) {
    const radius = state.brushRadius / viewport.scale;
    const command = { action, kind: getKind(), points: [point], radius };
    return {
      move: (next) => command.points.push(next),
      release: () => queueEdit(command),
      draw: (context) => drawStroke(context, command),
    };
  },
  hover(context, [x, y]) {
    const tip = createCirclePath(x, y, state.brushRadius / viewport.scale);
    strokeWithHalo(context, tip, action === "brush" ? getLayerColour(state.kind) : "#fff");
  },
});

function dragRegion(start) {
  let end = start;
  return {
    move: (point) => (end = point),
    release: () => end !== start && queueEdit({ action: "reject_region", corners: [start, end] }),
    draw(context) {
      const rectangle = new Path2D();
      rectangle.rect(...start, end[0] - start[0], end[1] - start[1]);
      strokeWithHalo(context, rectangle, "#fff", [5, 5]);
    },
  };
}

function dragRuler(start) {
  updateState({ ruler: null });
  return { move: (end) => updateState({ ruler: [start, end] }), release() {} };
}

function findHandleAt(point) {
  const { disc, fovea } = state.photograph;
  if (fovea && getDistance(point, fovea) * viewport.scale < 2 * HIT_TOLERANCE) return "fovea";
  if (!disc) return null;
  const rimDistance = (getDistance(point, disc) - disc.diameter_px / 2) * viewport.scale;
  return Math.abs(rimDistance) < HIT_TOLERANCE / 2 ? "rim" : rimDistance < 0 ? "disc" : null;
}

function dragLandmark(start) {
  const handle = findHandleAt(start);
  if (!handle) return null;
  const action = handle === "fovea" ? "fovea" : "disc";
  const { outlines, ...original } = state.photograph[action];
  const gesture = {
    move([x, y]) {
      const changes =
        handle === "rim"
          ? { diameter_px: 2 * getDistance([x, y], original) }
          : { x: original.x + x - start[0], y: original.y + y - start[1] };
      gesture.draggedLandmarks = { [action]: { ...original, ...changes } };
    },
    release() {
      const position = gesture.draggedLandmarks?.[action];
      if (position) queueEdit({ action, position });
    },
  };
  return gesture;
}

function placeMissingLandmark([x, y]) {
  const { disc, fovea, field } = state.photograph;
  const diameter = DEFAULT_DISC_FRACTION * field.diameter;
  if (!fovea) queueEdit({ action: "fovea", position: { x, y } });
  else if (!disc) queueEdit({ action: "disc", position: { x, y, diameter_px: diameter } });
}

const findMarkAt = (point) => state.photograph.marks.find((mark) => isNear(point, mark));

function toggleMark(point) {
  const [x, y] = point.map(Math.round);
  queueEdit({ action: "mark", ...(findMarkAt(point) ?? { sign: state.sign, x, y }) });
}

function findBoxAt([x, y]) {
  const containsPoint = (box) => Math.max(Math.abs(x - box.x), Math.abs(y - box.y)) < box.size / 4;
  return state.photograph.boxes.find((box) => box.label === state.boxClass && containsPoint(box));
}

function createBox([x, y]) {
  const size = state.config.box_size_fractions[state.boxClass] * state.photograph.field.diameter;
  return { label: state.boxClass, x: Math.round(x), y: Math.round(y), size: Math.round(size) };
}

export const TOOLS = {
  select: {
    getCursor: (point) => (findLesionAt(point) ? "pointer" : "grab"),
    click: (point) => updateState({ selectedKey: findLesionAt(point)?.key ?? null }),
  },
  click: {
    getCursor: () => "crosshair",
    click: ([x, y]) => queueEdit({ action: "click", kind: state.kind, x, y }),
  },
  brush: createStrokeTool("brush", () => state.kind),
  eraser: createStrokeTool("erase", () => state.eraserKind),
  region: { getCursor: () => "crosshair", press: dragRegion },
  signs: { getCursor: (point) => (findMarkAt(point) ? "pointer" : "crosshair"), click: toggleMark },
  landmarks: {
    getCursor: (point) =>
      ({ fovea: "move", disc: "move", rim: "nwse-resize" })[findHandleAt(point)] ?? "grab",
    press: dragLandmark,
    click: placeMissingLandmark,
  },
  ruler: { getCursor: () => "crosshair", press: dragRuler },
  boxes: {
    getCursor: (point) => (findBoxAt(point) ? "pointer" : "crosshair"),
    click: (point) => queueEdit({ action: "box", box: findBoxAt(point) ?? createBox(point) }),
    hover: (context, point) => findBoxAt(point) || drawBox(context, createBox(point), [4, 3]),
  },
};
