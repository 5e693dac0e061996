// A cache of preview bitmaps. Findings and reviews are never cached: another tab may change them.

import * as api from "./api.js";
import { state } from "./state.js";

const CACHE_SIZE = 12; // The current and the next visit, with room for a few retakes.

const cache = new Map(); // Promises, in least-recently-used order.

export function loadPreview({ image, source_version: sourceVersion }) {
  const { displayMode } = state;
  const key = JSON.stringify([image, sourceVersion, displayMode]);
  const preview =
    cache.get(key) ??
    api.getBitmap("preview", { image, mode: displayMode }).then(
      (bitmap) => ({ image, displayMode, bitmap }),
      (error) => {
        cache.delete(key);
        throw error;
      },
    );
  cache.delete(key);
  cache.set(key, preview);
  if (cache.size > CACHE_SIZE) cache.delete(cache.keys().next().value);
  return preview;
}
