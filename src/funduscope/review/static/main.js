// Entry point: loads the configuration and the worklist, and restores the tab's session.

import * as api from "./api.js";
import "./controls.js";
import { getElement } from "./dom.js";
import "./fields.js";
import "./layers.js";
import "./menu.js";
import { openEntry, openImage } from "./navigation.js";
import "./screening.js";
import { state, updateState } from "./state.js";
import "./tabs.js";
import "./toolbar.js";
import "./training.js";
import "./uploads.js";
import "./viewer.js";
import { getFilters, loadWorklist } from "./worklist.js";

// Not in the URL, which would put patient IDs into the browser's history.
const SESSION_KEY = `session ${location.pathname}`;

function saveSession() {
  const { reviewer, isBlind, image } = state;
  const session = { reviewer, isBlind, image, filters: getFilters() };
  sessionStorage.setItem(SESSION_KEY, JSON.stringify(session));
}

try {
  const config = await api.getJson("config");
  const session = JSON.parse(sessionStorage.getItem(SESSION_KEY)) ?? {};
  getElement("notice").textContent = config.notice;
  updateState({
    reviewer: session.reviewer ?? config.reviewer,
    isBlind: config.is_always_blind || Boolean(session.isBlind),
  });
  await loadWorklist(session.filters);
  updateState({ config });
  addEventListener("pagehide", saveSession);
  const { entries, filteredEntries } = state;
  const needsReview = ({ status }) => ["open", "begun"].includes(status);
  if (entries.some(({ images }) => images.includes(session.image))) openImage(session.image);
  else openEntry(filteredEntries.find(needsReview) ?? filteredEntries[0]);
} catch ({ message }) {
  updateState({ loadError: message });
}
