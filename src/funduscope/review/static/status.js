// The header, toasts, error banners and the placeholder for an empty viewer.

import * as api from "./api.js";
import { createElement, getElement, setChildren } from "./dom.js";
import { formatTitle } from "./formatting.js";
import { state, subscribe, updateState } from "./state.js";

const HTTP_CONFLICT = 409;
const TABLE_POLL_MS = 3000;
const EMPTY_COHORT_TEXT =
  "JPEG, PNG, TIFF or DICOM, single files or whole folders. They are copied into the output " +
  "directory and analysed on this computer. Nothing is sent anywhere.";

let toastTimer;
let tablePollTimer;

/** The toast persists across navigation, so that a fast reviewer still sees it. */
export function showToast(message) {
  const toast = Object.assign(getElement("toast"), { textContent: message, hidden: false });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (toast.hidden = true), 2500 + 40 * message.length);
}

function renderSaveStatus() {
  const { saveError, pendingEdits, photograph } = state;
  const savedText = photograph?.history.length ? "All edits saved" : "";
  const failedText =
    pendingEdits.length > 1 ? `${pendingEdits.length} edits not saved` : "Not saved";
  const status = getElement("save-state");
  status.textContent = saveError ? failedText : pendingEdits.length ? "Saving…" : savedText;
  status.classList.toggle("failed", Boolean(saveError));
  const banner = getElement("save-error");
  banner.hidden = !saveError;
  banner.querySelector("span").textContent = saveError?.message;
  banner.querySelector("button").hidden = saveError?.status === HTTP_CONFLICT;
}

function renderTableError() {
  getElement("table-error").hidden = !state.tableError;
  getElement("table-error").querySelector("span").textContent = state.tableError;
}

/** The tables are written in the background, so poll until that has succeeded. */
function scheduleTablePoll() {
  clearTimeout(tablePollTimer);
  tablePollTimer = setTimeout(async () => {
    const status = await api.getJson("tables").catch(() => null);
    if (!status) return; // The next edit reports an unreachable server.
    updateState({ tableError: status.error });
    if (status.is_pending) scheduleTablePoll();
  }, TABLE_POLL_MS);
}

function renderHeader() {
  const { photograph, visit, image } = state;
  const patientText = [visit?.patient, visit?.entry.visit].filter(Boolean).join(" · ");
  const details = [
    photograph?.eye && `${formatTitle(photograph.eye)} eye`,
    photograph?.eye_disagrees && "the picture shows the other eye",
    patientText && image,
    photograph && `${photograph.width} × ${photograph.height}`,
    photograph?.method,
  ];
  const title = patientText || image || "Funduscope";
  const subtitle = details.filter(Boolean).join(" · ");
  Object.assign(getElement("title"), { textContent: title, title });
  Object.assign(getElement("subtitle"), { textContent: subtitle, title: subtitle });
  getElement("subtitle").classList.toggle("warning", Boolean(photograph?.eye_disagrees));
  for (const [action, key] of [
    ["undo", "Ctrl+Z"],
    ["redo", "Ctrl+Y"],
  ]) {
    const description = photograph?.[action];
    getElement(action).disabled = !description;
    getElement(action).title = `${formatTitle(action)}: ${description} (${key})`;
  }
}

function getPlaceholderContent() {
  const { loadError, entries, image, visit, isLoading, config } = state;
  if (loadError) {
    const heading = image ? "This photograph cannot be shown" : "The results cannot be shown";
    return [heading, loadError, { reload: "Try again", ...(visit && { remove: "Remove…" }) }];
  }
  if (isLoading || !config) return ["Opening…", "", {}];
  if (entries.length) return ["Nothing is open", "Choose a row of the worklist.", {}];
  return ["Drop fundus photographs here", EMPTY_COHORT_TEXT, { upload: "Choose photographs…" }];
}

function renderPlaceholder() {
  const placeholder = getElement("placeholder");
  const [heading, text, buttonLabels] = getPlaceholderContent();
  document.body.classList.toggle("no-photograph", !state.photograph);
  document.body.classList.toggle("masked", Boolean(state.photograph?.is_masked));
  document.querySelector("main").ariaBusy = state.isLoading;
  placeholder.hidden = Boolean(state.photograph);
  placeholder.querySelector("h2").textContent = heading;
  placeholder.querySelector("p").textContent = text;
  const createButton = ([action, label]) => createElement("button", { dataset: { action } }, label);
  setChildren(placeholder.querySelector("div"), Object.entries(buttonLabels).map(createButton));
}

subscribe(["saveError", "pendingEdits", "photograph"], renderSaveStatus);
subscribe(["tableError"], renderTableError);
subscribe(["visit"], scheduleTablePoll);
subscribe(["config", "visit", "loadError"], renderHeader);
subscribe(["config", "photograph", "loadError", "entries", "isLoading"], renderPlaceholder);
