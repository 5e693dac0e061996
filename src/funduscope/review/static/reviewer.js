// The reviewer's name and blind mode. Both decide what the server reveals.

import * as api from "./api.js";
import { getElement } from "./dom.js";
import { openImage } from "./navigation.js";
import { state, subscribe, updateState } from "./state.js";
import { showToast } from "./status.js";
import { loadWorklist } from "./worklist.js";

const nameInput = getElement("reviewer");

async function changeReviewer(changes) {
  if (state.saveError) {
    nameInput.value = state.reviewer;
    return showToast("Save or drop the pending edit first.");
  }
  const wasBlind = state.isBlind;
  updateState({ ...changes, draftRead: null });
  if (wasBlind || state.isBlind) await Promise.all([loadWorklist(), openImage(state.image)]);
}

export function setBlindMode(isBlind) {
  changeReviewer({ isBlind }).catch(({ message }) => showToast(message));
}

async function commitName() {
  const name = nameInput.value.replaceAll(";", ",").normalize().trim() || state.reviewer;
  nameInput.value = name;
  if (name === state.reviewer) return;
  try {
    await changeReviewer({ reviewer: name });
    await api.postJson("reviewer");
  } catch ({ message }) {
    showToast(message);
  }
}

nameInput.onchange = commitName;
nameInput.onkeydown = ({ key }) => {
  if (key === "Enter") nameInput.blur();
};
subscribe(["reviewer"], () => (nameInput.value = state.reviewer));
