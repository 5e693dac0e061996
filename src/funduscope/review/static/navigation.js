// Loading visits and photographs, and prefetching the next worklist entry.

import * as api from "./api.js";
import { waitForEdits } from "./edits.js";
import { loadPreview } from "./previews.js";
import { state, updateState } from "./state.js";
import { showToast } from "./status.js";
import { getVisitChanges, isPending } from "./visit.js";

const PREFETCH_COUNT = 4; // Photographs: two fields of each eye.

let latestRequest = null;

export const getEntryIndex = () =>
  state.filteredEntries.findIndex(({ images }) => images.includes(state.image));

export const getAdjacentEntry = (offset) => state.filteredEntries[getEntryIndex() + offset];

/** Open a worklist entry at its first photograph that still needs review. */
export const openEntry = (entry) =>
  open({ image: entry?.images[0], patient: entry?.patient, isEntry: true });

export const openImage = (image) => open({ image, patient: state.visit?.patient });

export function openAdjacentField(offset) {
  const images = state.visit?.photographs.map(({ image }) => image) ?? [];
  if (images.length > 1)
    openImage(images.at((images.indexOf(state.image) + offset) % images.length));
}

async function open(request) {
  if (!request.image || state.saveError) return;
  const wasLoading = state.isLoading;
  document.activeElement.closest("#note")?.blur(); // Queues the note for the current photograph.
  latestRequest = request;
  updateState({ image: request.image, isLoading: true });
  if (wasLoading) return; // The running call's loop picks up `latestRequest`.
  await waitForEdits();
  if (state.saveError) return updateState({ image: state.photograph.image, isLoading: false });
  let changes;
  do {
    request = latestRequest;
    changes = await loadVisit(request);
  } while (request !== latestRequest);
  const { photograph: previous, visit: previousVisit } = state;
  const isSameEye =
    changes.visit?.entry.id === previousVisit?.entry.id &&
    changes.photograph?.eye === previous?.eye;
  updateState({
    ...changes,
    ...(isSameEye ? {} : { draftRead: null, appliesToEye: true }),
    isLoading: false,
    selectedKey: null,
    ruler: null,
    minConfidence: 0, // Otherwise confirming a layer would reject lesions that were never shown.
    trainedFindings: null,
  });
  requestAnimationFrame(() => setTimeout(prefetchNextEntry, 0, request)); // After the first frame.
}

async function loadVisit({ image, patient, isEntry }) {
  let visit;
  try {
    // The patient locates a missing photograph, which has no row of its own.
    visit = await api.getJson("visit", { image, patient: patient ?? "" });
  } catch ({ message }) {
    return { visit: null, photograph: null, preview: null, loadError: message };
  }
  const { photographs } = visit;
  const photograph =
    (isEntry && (photographs.find(isPending) ?? photographs.find(({ error }) => !error))) ||
    photographs.find((candidate) => candidate.image === image);
  let preview = null;
  if (!photograph.error) {
    try {
      preview = await loadPreview(photograph);
    } catch ({ message }) {
      photograph.error = message;
    }
  }
  const loadError = photograph.error ?? null;
  return {
    ...getVisitChanges(visit, photograph.image),
    image: photograph.image,
    preview,
    loadError,
  };
}

/** Fill the preview cache and the server's result cache, until the user navigates again. */
async function prefetchNextEntry(request) {
  const loadPreviews = async (photographs) => {
    for (const photograph of photographs.filter(({ error }) => !error).slice(0, PREFETCH_COUNT)) {
      if (request === latestRequest) await loadPreview(photograph);
    }
  };
  try {
    await loadPreviews(state.visit?.photographs ?? []);
    const image = getAdjacentEntry(1)?.images[0];
    if (!image || request !== latestRequest) return;
    await loadPreviews((await api.getJson("visit", { image })).photographs);
  } catch {
    // The same error is reported when that photograph is opened.
  }
}

/** Reload the visit if another tab or a new run has changed it. */
async function refreshVisit() {
  const { visit, image } = state;
  const isIdle = () => state.visit === visit && !state.isLoading && !state.pendingEdits.length;
  if (!state.photograph || !isIdle()) return;
  const current = await api.getJson("visit", { image }).catch(() => visit);
  const getVersions = ({ photographs }) => photographs.map(({ version }) => version).join();
  if (!isIdle() || getVersions(current) === getVersions(visit)) return;
  await openImage(image);
  showToast("Reloaded: this was changed in another tab, or by a new run.");
}

addEventListener("focus", refreshVisit);
