// The dialogs that assign a photograph to a patient, and remove it from the cohort.

import * as api from "./api.js";
import { createElement, getElement, setChildren } from "./dom.js";
import { waitForEdits } from "./edits.js";
import { getEntryIndex, openEntry, openImage } from "./navigation.js";
import { findPhotograph, state, updateState } from "./state.js";
import { showToast } from "./status.js";
import { delaySigning } from "./workflow.js";
import { loadWorklist } from "./worklist.js";

const MAX_SUGGESTIONS = 20;

/** Show the dialog `id` for the current image. `submit` receives its name and the form's values. */
function openDialog(id, submit) {
  const { image } = state;
  const dialog = getElement(id);
  const form = dialog.querySelector("form");
  const errorText = form.querySelector("[role=alert]");
  form.querySelector("bdi").textContent = image;
  errorText.textContent = "";
  form.querySelector("[data-closes-dialog]").onclick = () => dialog.close();
  form.onsubmit = async (event) => {
    event.preventDefault();
    const values = Object.fromEntries(new FormData(form));
    form.inert = true;
    try {
      await waitForEdits();
      await submit(image, values);
      dialog.close();
    } catch ({ message }) {
      errorText.textContent = message;
    } finally {
      form.inert = false;
    }
  };
  dialog.onclose = () => {
    document.activeElement.blur();
    delaySigning();
  };
  dialog.showModal();
}

function setSuggestions(id, values) {
  const options = [...new Set(values)].slice(0, MAX_SUGGESTIONS);
  setChildren(
    getElement(id),
    options.map((value) => createElement("option", { value })),
  );
}

export function openAssignDialog() {
  if (!state.visit) return;
  const { patient, visit, eye } = getElement("assign-dialog").querySelector("form").elements;
  const updateSuggestions = () => {
    const text = patient.value.trim().toLowerCase();
    const entries = state.entries.filter((entry) => entry.patient?.toLowerCase().includes(text));
    const visits = entries.filter((entry) => entry.patient === patient.value.trim() && entry.visit);
    setSuggestions(
      "patients",
      entries.map((entry) => entry.patient),
    );
    setSuggestions(
      "visits",
      visits.map((entry) => entry.visit),
    );
  };
  patient.value = state.visit.patient ?? "";
  visit.value = state.visit.entry.visit ?? "";
  eye.value = findPhotograph(state.image).eye ?? "";
  patient.oninput = updateSuggestions;
  updateSuggestions();
  openDialog("assign-dialog", async (image, values) => {
    await api.postJson("assign", { image, ...values, eye: values.eye || null });
    await loadWorklist();
    await openImage(image);
  });
}

export function openRemoveDialog() {
  if (!state.visit) return;
  openDialog("remove-dialog", async (image) => {
    const index = Math.max(getEntryIndex(), 0);
    const otherImage = state.visit.entry.images.find((name) => name !== image);
    await api.postJson("remove", { image, patient: state.visit.patient });
    updateState({ image: null, visit: null, photograph: null, preview: null, loadError: null });
    await loadWorklist();
    showToast(`Removed ${image}.`);
    if (otherImage) openImage(otherImage);
    else openEntry(state.filteredEntries[index] ?? state.filteredEntries.at(-1));
  });
}
