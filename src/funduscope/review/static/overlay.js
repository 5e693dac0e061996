// Drawing of findings over the image. Each `context` is transformed to image coordinates.

import { BOX_COLOURS, formatDistance } from "./formatting.js";
import {
  getLayerColour,
  getSelectedLesion,
  getVisibleLesions,
  isLayerVisible,
  state,
} from "./state.js";

const MIN_OUTLINE_SIZE = 7; // Screen pixels. A smaller outline would cover its lesion.
const DASHES_BY_GROUP = { lesions: [], candidates: [3, 3], rejected: [1, 3] };
const CORNERS = [
  [-1, -1],
  [1, -1],
  [1, 1],
  [-1, 1],
];
const DIRECTIONS = [
  [1, 0],
  [0, 1],
  [-1, 0],
  [0, -1],
];

export const GRID_COLOUR = "#ffffff8c";
export const REJECTED_COLOUR = "#d0d6dc";
export const SIGN_COLOUR = "#7df9ff";

const pathCache = new WeakMap();

/** The length in image pixels of one screen pixel. */
const getUnit = (context) => devicePixelRatio / context.getTransform().a;

/** `outlines` is a list of closed polygons, each a flat array [x0, y0, x1, y1, …]. */
export function getOutlinePath(outlines) {
  if (!pathCache.has(outlines)) {
    const path = new Path2D();
    for (const polygon of outlines) {
      path.moveTo(polygon[0], polygon[1]);
      for (let index = 2; index < polygon.length; index += 2) {
        path.lineTo(polygon[index], polygon[index + 1]);
      }
      path.lineTo(polygon[0], polygon[1]);
    }
    pathCache.set(outlines, path);
  }
  return pathCache.get(outlines);
}

export function createCirclePath(x, y, radius) {
  const path = new Path2D();
  path.arc(x, y, radius, 0, 2 * Math.PI);
  return path;
}

/** `width` and `dashes` are in screen pixels. */
export function strokePath(context, path, colour, width = 1.25, dashes = []) {
  const unit = getUnit(context);
  context.setLineDash(dashes.map((length) => length * unit));
  Object.assign(context, { strokeStyle: colour, lineWidth: width * unit });
  context.stroke(path);
}

/** Stroke over a dark halo, so that the line is visible on the optic disc too. */
export function strokeWithHalo(context, path, colour, dashes) {
  strokePath(context, path, "#000a", 3.5, dashes);
  strokePath(context, path, colour, 1.5, dashes);
}

function drawLabel(context, text, x, y, colour) {
  const unit = getUnit(context);
  context.save();
  context.translate(x, y);
  context.scale(unit, unit);
  context.setLineDash([]);
  const style = {
    font: "600 12px sans-serif",
    lineWidth: 3,
    strokeStyle: "#000",
    fillStyle: colour,
  };
  Object.assign(context, style, { textAlign: "center" });
  context.strokeText(text, 0, -14);
  context.fillText(text, 0, -14);
  context.restore();
}

/** `draggedLandmarks` overrides the disc or fovea during a drag. */
export function drawFindings(context, draggedLandmarks) {
  const { photograph, tool, trainedFindings, vessels } = state;
  const isMarkingBoxes = tool === "boxes";
  if (vessels?.image === photograph.image && !photograph.is_masked) {
    for (const [layer, outlines] of Object.entries(vessels.outlines)) {
      if (isLayerVisible(layer))
        strokePath(context, getOutlinePath(outlines), getLayerColour(layer), 1);
    }
  }
  if (isLayerVisible("grid") && photograph.grid) drawGrid(context, photograph.grid);
  const { lesions, disc, fovea } = (isMarkingBoxes && trainedFindings) || {
    ...photograph,
    lesions: getVisibleLesions(),
    ...draggedLandmarks,
  };
  for (const lesion of lesions) drawLesion(context, lesion);
  if (disc && (isLayerVisible("disc") || tool === "landmarks")) drawDisc(context, disc);
  if (fovea && (isLayerVisible("fovea") || tool === "landmarks")) drawFovea(context, fovea);
  for (const mark of photograph.marks) drawMark(context, mark);
  if (isMarkingBoxes) for (const box of photograph.boxes) drawBox(context, box);
}

export function drawLesion(context, { x, y, size, outlines, kind, confirmed, group }) {
  const unit = getUnit(context);
  const isSmall = size < MIN_OUTLINE_SIZE * unit;
  const path = isSmall ? createCirclePath(x, y, 4.5 * unit) : getOutlinePath(outlines);
  const colour = group === "rejected" ? REJECTED_COLOUR : getLayerColour(kind);
  strokePath(context, path, colour, confirmed ? 2.4 : 1.3, DASHES_BY_GROUP[group]);
}

export function drawSelection(context) {
  const lesion = getSelectedLesion();
  if (!lesion) return;
  const unit = getUnit(context);
  const radius = lesion.size * 0.6 + 12 * unit;
  const corners = new Path2D();
  for (const [dx, dy] of CORNERS) {
    const [x, y] = [lesion.x + dx * radius, lesion.y + dy * radius];
    corners.moveTo(x - 8 * unit * dx, y);
    corners.lineTo(x, y);
    corners.lineTo(x, y - 8 * unit * dy);
  }
  if (state.showsOutlines && lesion.size >= MIN_OUTLINE_SIZE * unit) {
    strokePath(context, getOutlinePath(lesion.outlines), "#fff", 4);
    strokePath(context, getOutlinePath(lesion.outlines), getLayerColour(lesion.kind), 2);
  }
  strokeWithHalo(context, corners, "#fff");
}

function drawDisc(context, { x, y, diameter_px: diameter, outlines }) {
  const ring = createCirclePath(x, y, diameter / 2);
  strokePath(context, outlines ? getOutlinePath(outlines) : ring, getLayerColour("disc"), 1.5);
  if (state.tool === "landmarks") strokePath(context, ring, "#fff", 1, [4, 4]);
}

function drawFovea(context, { x, y }) {
  const unit = getUnit(context);
  const cross = new Path2D();
  for (const [dx, dy] of DIRECTIONS) {
    cross.moveTo(x + 4 * unit * dx, y + 4 * unit * dy);
    cross.lineTo(x + 13 * unit * dx, y + 13 * unit * dy);
  }
  strokePath(context, cross, getLayerColour("disc"), 1.75);
}

function drawMark(context, { sign, x, y }) {
  const radius = 10 * getUnit(context);
  const diamond = new Path2D();
  for (const [dx, dy] of DIRECTIONS) diamond.lineTo(x + radius * dx, y + radius * dy);
  diamond.closePath();
  strokeWithHalo(context, diamond, SIGN_COLOUR);
  drawLabel(context, state.config.signs[sign].abbreviation, x, y, SIGN_COLOUR);
}

function drawGrid(context, { centre: { x, y }, radii_px: radii, is_assumed: isAssumed }) {
  const grid = new Path2D();
  for (const radius of radii) grid.addPath(createCirclePath(x, y, radius));
  for (const [signX, signY] of CORNERS) {
    const [dx, dy] = [signX * Math.SQRT1_2, signY * Math.SQRT1_2];
    grid.moveTo(x + radii[0] * dx, y + radii[0] * dy);
    grid.lineTo(x + radii[2] * dx, y + radii[2] * dy);
  }
  strokePath(context, grid, GRID_COLOUR, 1, isAssumed ? [5, 4] : []);
}

export function drawBox(context, { label, x, y, size }, dashes) {
  const square = new Path2D();
  square.rect(x - size / 2, y - size / 2, size, size);
  strokeWithHalo(context, square, BOX_COLOURS[label], dashes);
}

export function drawRuler(context, [start, end]) {
  const path = new Path2D();
  path.moveTo(...start);
  path.lineTo(...end);
  for (const point of [start, end]) path.addPath(createCirclePath(...point, 2 * getUnit(context)));
  strokeWithHalo(context, path, "#fff");
  const text = formatDistance(start, end, state.photograph);
  drawLabel(context, text, (start[0] + end[0]) / 2, Math.min(start[1], end[1]), "#fff");
}
