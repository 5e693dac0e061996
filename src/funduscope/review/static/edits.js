// The edit queue. Edits are sent in order; a failure is always reported.

import * as api from "./api.js";
import {
  findPhotograph,
  getFieldsInScope,
  getSelectedLesion,
  setLayerHidden,
  state,
  updateState,
} from "./state.js";
import { showToast } from "./status.js";
import { focusOnLesion, viewport } from "./viewport.js";
import { getVisitChanges, keepSeen } from "./visit.js";

const HTTP_BAD_REQUEST = 400; // The edit is invalid, so a retry cannot succeed.

let savePromise = Promise.resolve();

/** Resolves when the queue is empty or blocked by an error. */
export const waitForEdits = () => savePromise;

/** Queue `command` for the open photograph, and for `otherFields` of its eye. */
export function queueEdit(command, otherFields = []) {
  if (!state.photograph || state.isLoading) return savePromise;
  if (state.photograph.is_masked && command.action !== "read") {
    showToast("Blind mode: submit your grade before you edit.");
    return savePromise;
  }
  const edit = {
    id: crypto.randomUUID(), // Makes a retry idempotent.
    images: [state.photograph, ...otherFields].map(({ image }) => image),
    visibility: { hidden_layers: state.hiddenLayers, min_confidence: state.minConfidence },
    command,
    reviewerQuery: api.getReviewerQuery(), // The name may change before this is sent.
  };
  const wasIdle = !state.pendingEdits.length;
  updateState({ pendingEdits: [...state.pendingEdits, edit] });
  if (wasIdle) savePromise = flushEdits();
  return savePromise;
}

export const queueEyeEdit = (command) => queueEdit(command, getFieldsInScope());

async function flushEdits() {
  while (state.pendingEdits.length) {
    const { images } = state.pendingEdits[0];
    try {
      const visit = await sendEdit(state.pendingEdits[0]);
      keepSeen(visit);
      updateState({
        ...getVisitChanges(visit, images[0]),
        pendingEdits: state.pendingEdits.slice(1),
      });
      if (visit.affected_lesion && !state.pendingEdits.length) showLesion(visit.affected_lesion);
    } catch (saveError) {
      if (saveError.status !== HTTP_BAD_REQUEST) return updateState({ saveError });
      showToast(`Not changed: ${images[0]}. ${saveError.message}`);
      updateState({ pendingEdits: state.pendingEdits.slice(1) });
    }
  }
}

/** Send `edit`, and return the visit. The server omits the photographs that are unchanged. */
async function sendEdit({ images, reviewerQuery, ...edit }) {
  const versions = Object.fromEntries(
    state.visit.photographs.map(({ image, version }) => [image, version]),
  );
  const targets = images.map((image) => ({ image, version: versions[image] }));
  const visit = await api.postJson(
    "edit",
    { ...edit, targets, known_versions: versions },
    reviewerQuery,
  );
  const photographs = visit.photographs.map((photograph) =>
    photograph.is_unchanged ? findPhotograph(photograph.image) : photograph,
  );
  return { ...visit, photographs };
}

/** Select the lesion that an undo or redo affected, even if a filter hides it. */
function showLesion(key) {
  const lesion = state.photograph?.lesions.find((candidate) => candidate.key === key);
  if (!lesion) return;
  setLayerHidden(lesion.kind, false);
  updateState({ selectedKey: key });
  if (!getSelectedLesion()) updateState({ minConfidence: 0 });
  if (!viewport.isFitted && state.tool === "select") focusOnLesion(lesion);
}

export function retrySave() {
  updateState({ saveError: null });
  savePromise = flushEdits();
}

export const discardEdits = () => updateState({ saveError: null, pendingEdits: [] });

addEventListener("beforeunload", (event) => {
  if (state.pendingEdits.length) event.preventDefault();
});
