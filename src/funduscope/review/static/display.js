// Display aids that change no result: brightness, contrast, and the flicker between visits.

import * as api from "./api.js";
import { getElement } from "./dom.js";
import { state, subscribe, updateState } from "./state.js";
import { showToast } from "./status.js";

const FLICKER_INTERVAL_MS = 600;

const sliders = [getElement("brightness"), getElement("contrast")];
const flickerLabel = getElement("flicker-label");
let flicker = null; // Holds the timer while the flicker is loading or running.

function applyAdjustments() {
  const isAdjusted = sliders.some(({ valueAsNumber }) => valueAsNumber !== 1);
  const filter = sliders.map(({ id, value }) => `${id}(${value})`).join(" ");
  document.body.style.setProperty("--image-filter", isAdjusted ? filter : "none");
  getElement("adjust").ariaPressed = isAdjusted;
}

export function resetAdjustments() {
  for (const slider of sliders) slider.value = 1;
  applyAdjustments();
}

function stopFlicker() {
  clearInterval(flicker?.timer);
  flicker = null;
  flickerLabel.hidden = true;
  updateState({ alignedPreview: null });
}

export async function toggleFlicker() {
  if (flicker) return stopFlicker();
  const { image, displayMode, visit } = state;
  if (!visit.previous_visit) return showToast("This patient has no earlier visit.");
  const request = {};
  flicker = request;
  Object.assign(flickerLabel, { hidden: false, textContent: "Aligning…" });
  let bitmap;
  try {
    bitmap = await api.getBitmap("aligned", { image, mode: displayMode });
  } catch ({ message }) {
    if (flicker === request) stopFlicker();
    return showToast(message);
  }
  if (flicker !== request) return;
  request.timer = setInterval(() => {
    updateState({ alignedPreview: state.alignedPreview ? null : bitmap });
    flickerLabel.textContent = state.alignedPreview ? "Earlier visit" : "This visit";
  }, FLICKER_INTERVAL_MS);
}

for (const slider of sliders) slider.oninput = applyAdjustments;
subscribe(["image", "displayMode", "tool"], stopFlicker);
