// The reviewer's grades and note. During a blind read they are a draft until it is submitted.

import { createElement, getElement, setChildren } from "./dom.js";
import { queueEdit, queueEyeEdit } from "./edits.js";
import {
  getFieldsInScope,
  getOtherFields,
  getVerdict,
  state,
  subscribe,
  updateState,
} from "./state.js";
import { isSeen } from "./visit.js";

const NOTE_DEBOUNCE_MS = 700;

const note = getElement("note");
const reasonSelect = getElement("ungradable-reason");
const scopeLabel = getElement("eye-scope");
let noteTimer = null;

/** Send `command`, or merge `draftChanges` into the draft while the result is masked. */
function changeVerdict(queue, command, draftChanges) {
  if (!state.photograph.is_masked) return queue(command);
  updateState({ draftRead: draftChanges && { ...state.draftRead, ...draftChanges } });
}

/** A queue function for the eye that skips each unseen field whose result `isLowered`. */
function queueUnlessLowered(isLowered) {
  const isCovered = (field) => isSeen(field) || (field.screening && !isLowered(field.screening));
  return (command) => queueEdit(command, getFieldsInScope().filter(isCovered));
}

export function setGrade(grade) {
  const isLowered = (screening) =>
    grade <
    Math.max(
      screening.grade,
      screening.min_grade,
      screening.referable ? state.config.referable_grade : 0,
    );
  changeVerdict(
    queueUnlessLowered(isLowered),
    { action: "grade", value: grade },
    { grade, ungradable: false },
  );
}

export function setEdemaRisk(risk) {
  const queue = queueUnlessLowered((screening) => risk < (screening.dme_risk ?? 1));
  changeVerdict(queue, { action: "edema", value: risk }, { dme_risk: risk, ungradable: false });
}

export const withdrawGrades = () => changeVerdict(queueEyeEdit, { action: "withdraw" }, null);

export function toggleOtherDisease() {
  const value = !getVerdict().other_disease;
  changeVerdict(queueEyeEdit, { action: "other_disease", value }, { other_disease: value });
}

/** Quality belongs to one photograph. Withdrawing "ungradable" restores the earlier grades. */
export const toggleUngradable = () =>
  changeVerdict(queueEdit, { action: "ungradable" }, { ungradable: !getVerdict().ungradable });

function saveNote() {
  if (noteTimer === null) return;
  clearTimeout(noteTimer);
  noteTimer = null;
  queueEdit({ action: "note", text: note.value });
}

function renderVerdict() {
  if (!state.photograph) return;
  const verdict = getVerdict();
  const fieldCount = getOtherFields().length + 1;
  scopeLabel.hidden = fieldCount === 1;
  scopeLabel.querySelector("span").textContent =
    fieldCount === 2 ? "both fields" : `all ${fieldCount} fields`;
  scopeLabel.querySelector("input").checked = state.appliesToEye;
  getElement("withdraw").disabled = ![verdict.grade, verdict.dme_risk].some(Number.isInteger);
  reasonSelect.hidden = !verdict.ungradable;
  reasonSelect.value = verdict.ungradable_reason ?? "";
  note.hidden = state.photograph.is_masked;
}

function renderReasons() {
  const labels = { "": "Reason…", ...state.config.ungradable_reasons };
  const createOption = ([value, label]) => createElement("option", { value }, label);
  setChildren(reasonSelect, Object.entries(labels).map(createOption));
}

reasonSelect.onchange = () => {
  const value = reasonSelect.value || null;
  changeVerdict(queueEdit, { action: "ungradable_reason", value }, { ungradable_reason: value });
  reasonSelect.blur();
};
scopeLabel.onchange = ({ target }) => updateState({ appliesToEye: target.checked });
note.oninput = () => {
  clearTimeout(noteTimer);
  noteTimer = setTimeout(saveNote, NOTE_DEBOUNCE_MS);
};
note.onblur = saveNote;
addEventListener("beforeunload", saveNote, { capture: true });

subscribe(["config"], renderReasons);
subscribe(["photograph", "draftRead", "appliesToEye"], renderVerdict);
subscribe(["isLoading"], () => (note.disabled = state.isLoading));
subscribe(["photograph", "pendingEdits"], () => {
  const isIdle = noteTimer === null && !state.pendingEdits.length;
  if (state.photograph && isIdle) note.value = state.photograph.review.note;
});
