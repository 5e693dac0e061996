// The primary action (Enter): view each field of the eye, sign it, and go to the next.

import { getElement } from "./dom.js";
import { queueEyeEdit, waitForEdits } from "./edits.js";
import { formatCount } from "./formatting.js";
import { getEntryIndex, openEntry, openImage } from "./navigation.js";
import { getFieldsInScope, state, subscribe, updateState } from "./state.js";
import { showToast } from "./status.js";
import { isPending, isSeen } from "./visit.js";

// A key press this soon after a photograph appeared was not a reaction to it.
const MIN_DISPLAY_MS = 1000;

let signableAt = 0;
let isProceeding = false;

/** Ignore Enter for `MIN_DISPLAY_MS`, unless the reviewer edits or grades in the meantime. */
export function delaySigning() {
  signableAt = performance.now() + MIN_DISPLAY_MS;
}

function getNextStep() {
  const { photograph } = state;
  if (state.isSideBySide)
    return { label: "Enlarge", run: () => updateState({ isSideBySide: false }) };
  if (!photograph || !isPending(photograph)) {
    return { label: photograph?.review.finished ? "Signed. Next" : "Next", run: openNextPending };
  }
  const otherFields = getFieldsInScope();
  const unseenField = otherFields.find((field) => !isSeen(field));
  if (unseenField) {
    return { label: "Next field", isGuarded: true, run: () => openImage(unseenField.image) };
  }
  const coversEye = state.visit.patient && photograph.eye && state.appliesToEye;
  const subject = coversEye ? `${photograph.eye} eye` : "photograph";
  return photograph.is_masked
    ? { label: `Submit grade of ${subject}`, isGuarded: true, run: submitRead }
    : { label: `Sign ${subject}, next`, isGuarded: true, run: sign };
}

export async function proceed() {
  if (isProceeding || state.isLoading) return;
  const { isGuarded, run } = getNextStep();
  if (isGuarded && performance.now() < signableAt) {
    return showToast("Not signed: this photograph has only just appeared. Check it first.");
  }
  isProceeding = true;
  try {
    await run();
  } finally {
    isProceeding = false;
  }
}

async function sign() {
  const { image } = state;
  await queueEyeEdit({ action: "sign" });
  if (state.image === image && state.photograph?.review.finished) openNextPending();
}

async function submitRead() {
  const verdict = state.draftRead;
  if (!verdict?.ungradable && !Number.isInteger(verdict?.grade)) {
    return showToast("Give a grade first: Shift+0 to Shift+4, or U for ungradable.");
  }
  await queueEyeEdit({ action: "read", ...verdict });
  delaySigning(); // The automatic result has only now been revealed.
}

async function openNextPending() {
  await waitForEdits();
  const photographs = state.visit?.photographs ?? [];
  const index = photographs.findIndex(({ image }) => image === state.image);
  const nextField = photographs.slice(index + 1).find(isPending);
  const field = nextField ?? (state.photograph && photographs.find(isPending));
  if (field && !state.saveError) return openImage(field.image);

  const entries = state.filteredEntries;
  const entryIndex = getEntryIndex();
  const nextEntry = entries.slice(entryIndex + 1).find(({ status }) => status !== "done");
  if (nextEntry) return openEntry(nextEntry);
  const needsReview = ({ id, status }) =>
    id !== state.visit?.entry.id && ["open", "begun"].includes(status);
  const earlierEntries = entries.filter(needsReview);
  if (earlierEntries.length) {
    showToast(`Back up the list: ${formatCount(earlierEntries.length)} still to review.`);
    return openEntry(earlierEntries[0]);
  }
  const filteredCount = state.entries.filter(needsReview).length;
  const failedCount = state.entries.filter(({ status }) => status === "failed").length;
  const messages = [
    filteredCount
      ? `This list is done, but the filters hide ${formatCount(filteredCount)} still to review.`
      : "Nothing is left to review.",
    failedCount > 0 && `${formatCount(failedCount)} could not be analysed.`,
  ];
  showToast(messages.filter(Boolean).join(" "));
}

subscribe(["isLoading", "isSideBySide"], delaySigning);
subscribe(["pendingEdits"], () => {
  if (state.pendingEdits.length) signableAt = 0;
});
subscribe(["draftRead"], () => {
  if (state.draftRead) signableAt = 0;
});
subscribe(["photograph", "appliesToEye", "isSideBySide", "loadError"], () => {
  getElement("proceed").firstChild.textContent = getNextStep().label;
});
