// The visible region of the image. Pixel (0, 0) has its centre at (0, 0), as in the results.

import { getElement } from "./dom.js";
import { state } from "./state.js";

const MAX_SCALE = 8; // Screen pixels per image pixel.
const EASING_TIME_MS = 55; // Time constant of the exponential animation.

const canvas = getElement("viewer");
const reducedMotion = matchMedia("(prefers-reduced-motion: reduce)");
let target = { x: 0, y: 0, scale: 1 };

/** The image point at the centre of the canvas, and the scale. */
export const viewport = { ...target, isFitted: true, onmove: null };

export function screenToImage(x, y, { x: centreX, y: centreY, scale } = viewport) {
  return [
    centreX + (x - canvas.clientWidth / 2) / scale,
    centreY + (y - canvas.clientHeight / 2) / scale,
  ];
}

export function getFitScale() {
  const [left, top, right, bottom] = state.photograph.field.box;
  return 0.98 * Math.min(canvas.clientWidth / (right - left), canvas.clientHeight / (bottom - top));
}

const clampScale = (scale) =>
  Math.min(Math.max(scale, getFitScale() / 2), Math.max(MAX_SCALE, getFitScale()));

export function moveTo(x, y, scale, isImmediate = false) {
  const { width, height } = state.photograph;
  const clamp = (value, max) => Math.min(Math.max(value, 0), max);
  target = { x: clamp(x, width), y: clamp(y, height), scale: clampScale(scale) };
  viewport.isFitted = false;
  if (isImmediate || reducedMotion.matches) Object.assign(viewport, target);
  viewport.onmove();
}

export function fitToScreen(isImmediate = false) {
  const [left, top, right, bottom] = state.photograph.field.box;
  moveTo((left + right - 1) / 2, (top + bottom - 1) / 2, getFitScale(), isImmediate);
  viewport.isFitted = true;
}

export function panBy(dx, dy) {
  moveTo(viewport.x - dx / viewport.scale, viewport.y - dy / viewport.scale, viewport.scale, true);
}

/** Zoom by `factor`, keeping the screen point (x, y) fixed. */
export function zoomBy(factor, x = canvas.clientWidth / 2, y = canvas.clientHeight / 2) {
  const scale = clampScale(target.scale * factor);
  const [fixedX, fixedY] = screenToImage(x, y, target);
  const ratio = target.scale / scale;
  moveTo(fixedX + (target.x - fixedX) * ratio, fixedY + (target.y - fixedY) * ratio, scale);
}

/** Centre on a lesion, at a scale that shows it with its surroundings. */
export function focusOnLesion({ x, y, size }) {
  const maxScale = canvas.clientHeight / (2.5 * size);
  moveTo(x, y, Math.min(maxScale, Math.max(target.scale, 4 * getFitScale())));
}

/** Advance the animation by `milliseconds`. Returns whether it is still running. */
export function advanceAnimation(milliseconds) {
  const fraction = 1 - Math.exp(-milliseconds / EASING_TIME_MS);
  viewport.x += (target.x - viewport.x) * fraction;
  viewport.y += (target.y - viewport.y) * fraction;
  viewport.scale = 1 / (1 / viewport.scale + (1 / target.scale - 1 / viewport.scale) * fraction);
  const distance = Math.hypot(target.x - viewport.x, target.y - viewport.y) * viewport.scale;
  const isMoving = distance > 0.5 || Math.abs(viewport.scale / target.scale - 1) > 0.002;
  if (!isMoving) Object.assign(viewport, target);
  return isMoving;
}
