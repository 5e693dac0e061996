// Image rendering: the preview, overlaid with full-resolution tiles when zoomed in.

import * as api from "./api.js";
import { loadPreview } from "./previews.js";
import { state, subscribe, updateState } from "./state.js";
import { showToast } from "./status.js";

const TILE_CACHE_SIZE = 160;

let tileCache = new Map(); // In least-recently-used order.

/** `bounds` is [left, top, right, bottom]; `pixelRatio` is device pixels per image pixel. */
export function drawPhotograph(context, bounds, pixelRatio, canFetch, onTileLoaded) {
  const { photograph, preview, alignedPreview, config } = state;
  const { width, height } = photograph;
  context.drawImage(alignedPreview ?? preview.bitmap, -0.5, -0.5, width, height);
  if (alignedPreview || Math.min(pixelRatio, 1) * width <= preview.bitmap.width) return;
  const tileSize = config.tile_size;
  for (const row of getTileIndices(bounds[1], bounds[3], height)) {
    for (const column of getTileIndices(bounds[0], bounds[2], width)) {
      const key = `${column} ${row}`;
      const tile = tileCache.get(key) ?? (canFetch && fetchTile(column, row, onTileLoaded));
      if (!tile) continue;
      tileCache.delete(key);
      tileCache.set(key, Object.assign(tile, { lastDrawnBounds: bounds }));
      if (tile.bitmap)
        context.drawImage(tile.bitmap, column * tileSize - 0.5, row * tileSize - 0.5);
    }
  }
  for (const [key, tile] of tileCache) {
    if (tileCache.size > TILE_CACHE_SIZE && tile.lastDrawnBounds !== bounds) tileCache.delete(key);
  }
}

function getTileIndices(start, end, imageSize) {
  const first = Math.floor(Math.max(start, 0) / state.config.tile_size);
  const last = Math.floor(Math.min(end, imageSize - 1) / state.config.tile_size);
  return Array.from({ length: last - first + 1 }, (_, index) => first + index);
}

function fetchTile(column, row, onLoaded) {
  const { image, displayMode } = state.preview;
  const tile = {};
  api.getBitmap("tile", { image, mode: displayMode, column, row }).then(
    (bitmap) => {
      tile.bitmap = bitmap;
      onLoaded();
    },
    ({ message }) => showToast(`Shown below full resolution. ${message}`),
  );
  return tile;
}

async function syncDisplayMode() {
  const { preview, displayMode, photograph } = state;
  if (!preview || preview.displayMode === displayMode) return;
  try {
    const loaded = await loadPreview(photograph);
    const isCurrent = state.preview?.image === loaded.image && state.displayMode === displayMode;
    if (isCurrent) updateState({ preview: loaded });
  } catch ({ message }) {
    showToast(message);
    updateState({ displayMode: preview.displayMode });
  }
}

subscribe(["preview"], () => (tileCache = new Map()));
subscribe(["displayMode", "preview"], syncDisplayMode);
