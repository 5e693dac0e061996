// A small map of the photograph that marks the visible region while zoomed in.

import { getElement } from "./dom.js";
import { state } from "./state.js";
import { getFitScale, moveTo, viewport } from "./viewport.js";

const MIN_ZOOM = 1.3; // Relative to the fitted scale.

const canvas = getElement("locator");
const context = canvas.getContext("2d");

export function drawLocator([left, top, right, bottom]) {
  const { photograph, preview } = state;
  canvas.hidden = viewport.scale < MIN_ZOOM * getFitScale();
  if (canvas.hidden) return;
  const [fieldLeft, fieldTop, fieldRight, fieldBottom] = photograph.field.box;
  canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
  const scale = canvas.width / (fieldRight - fieldLeft);
  canvas.height = Math.round((fieldBottom - fieldTop) * scale);
  context.setTransform(scale, 0, 0, scale, -fieldLeft * scale, -fieldTop * scale);
  context.drawImage(preview.bitmap, 0, 0, photograph.width, photograph.height);
  Object.assign(context, { strokeStyle: "#fff", lineWidth: (1.5 * devicePixelRatio) / scale });
  context.strokeRect(left, top, right - left, bottom - top);
}

function moveToPointer({ buttons, offsetX, offsetY }) {
  if (!buttons) return;
  const [left, top, right] = state.photograph.field.box;
  const ratio = (right - left) / canvas.clientWidth;
  moveTo(left + offsetX * ratio, top + offsetY * ratio, viewport.scale, true);
}

canvas.onpointerdown = moveToPointer;
canvas.onpointermove = moveToPointer;
