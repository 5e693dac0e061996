// The More menu: downloads, cohort management and blind mode.

import * as api from "./api.js";
import { createActionButton } from "./controls.js";
import { createElement, getElement, setChildren } from "./dom.js";
import { waitForEdits } from "./edits.js";
import { setBlindMode } from "./reviewer.js";
import { state } from "./state.js";
import { showToast } from "./status.js";

const menu = getElement("menu");

async function downloadFile(kind, fileName) {
  showToast(`Preparing ${fileName}…`);
  try {
    await waitForEdits();
    const blob = await api.getBlob(`download/${kind}`, {
      image: state.image ?? "",
      patient: state.visit?.patient ?? "",
    });
    const href = URL.createObjectURL(blob);
    createElement("a", { href, download: fileName }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
    showToast(`Downloaded ${fileName}.`);
  } catch ({ message }) {
    showToast(`Not downloaded. ${message}`);
  }
}

function createDownloadButtons() {
  const { entries, visit, photograph } = state;
  const isGrouped = entries.some(({ patient }) => patient);
  const createButton = (kind, label, fileName) =>
    createElement(
      "button",
      { dataset: { download: kind }, onclick: () => downloadFile(kind, fileName) },
      label,
    );
  const visitName = [visit?.patient, visit?.entry.visit].filter(Boolean).join(" ");
  return [
    createElement("h3", {}, "Download"),
    photograph &&
      createButton(
        "report",
        "Report of this photograph",
        `${photograph.image.split("/").at(-1)}.pdf`,
      ),
    visit?.patient && createButton("letter", "Letter for this visit", `${visitName}.pdf`),
    createButton("summary", "Table of photographs", "summary.csv"),
    isGrouped && createButton("eyes", "Table of eyes", "eyes.csv"),
    isGrouped && createButton("patients", "Table of patients", "patients.csv"),
    createButton("grades", "Blind grades", "blind-grades.csv"),
    createButton("dataset", "Labelled data set", "dataset.zip"),
  ];
}

function renderMenu() {
  const { isBlind, config, visit, entries } = state;
  const blindButton = createElement(
    "button",
    { id: "blind-mode", disabled: config?.is_always_blind, onclick: () => setBlindMode(!isBlind) },
    isBlind ? "Leave blind mode" : "Enter blind mode",
  );
  setChildren(
    menu,
    entries.length > 0 && !isBlind && createDownloadButtons(),
    visit && [
      createElement("h3", {}, "This photograph"),
      visit.previous_visit && createActionButton("flicker", "Flicker with the previous visit"),
      createActionButton("assign", "Assign to a patient and eye…"),
      createActionButton("remove", "Remove from the cohort…"),
    ],
    createElement("h3", {}, "Page"),
    blindButton,
    createActionButton("help", "Keys"),
  );
}

menu.addEventListener("beforetoggle", ({ newState }) => newState === "open" && renderMenu());
menu.onclick = ({ target }) => target.closest("button") && menu.hidePopover();
