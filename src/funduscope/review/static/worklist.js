// The worklist, virtualized: only the visible rows are in the DOM.

import * as api from "./api.js";
import { createElement, getElement, setChildren } from "./dom.js";
import { formatCount, normalizeForSearch } from "./formatting.js";
import { getEntryIndex, openEntry, openImage } from "./navigation.js";
import { state, subscribe, updateState } from "./state.js";

const ROW_HEIGHT = 46;
const FILTER_IDS = ["search", "result-filter", "status-filter"];
const STATUS_MARKS = { done: ["✓", "Reviewed"], begun: ["◐", "Begun"] };
const STATUS_FILTERS = {
  "": () => true,
  pending: ({ status }) => status !== "done",
  begun: ({ status }) => status === "begun",
  done: ({ status }) => status === "done",
  disputed: (entry) => entry.needs_arbitration,
  unassigned: (entry) => entry.is_unassigned,
};

const list = getElement("worklist");
const searchTexts = new WeakMap();

export const getFilters = () => FILTER_IDS.map((id) => getElement(id).value);

/** Fetch the entries in their current triage order. `filters` replaces the filters' values. */
export async function loadWorklist(filters) {
  const entries = await api.getJson("worklist");
  const values = filters ?? getFilters();
  const labels = new Map([["", "Any result"]]);
  if (!state.isBlind) for (const { category, headline } of entries) labels.set(category, headline);
  setChildren(
    getElement("result-filter"),
    [...labels].map(([value, label]) => createElement("option", { value }, label)),
  );
  for (const [index, id] of FILTER_IDS.entries()) {
    const input = getElement(id);
    input.value = values[index];
    if (input.selectedIndex < 0) input.value = "";
  }
  updateState({ entries });
  applyFilters();
}

function getSearchText(entry) {
  if (!searchTexts.has(entry)) {
    const text = [entry.patient, entry.visit, ...entry.images].join("\n");
    searchTexts.set(entry, normalizeForSearch(text));
  }
  return searchTexts.get(entry);
}

const getSearchTerms = () =>
  normalizeForSearch(getElement("search").value).split(/\s+/).filter(Boolean);

function applyFilters() {
  const [, category, status] = getFilters();
  const terms = getSearchTerms();
  const matchesFilters = (entry) =>
    (!category || entry.category === category) &&
    STATUS_FILTERS[status](entry) &&
    terms.every((term) => getSearchText(entry).includes(term));
  updateState({ filteredEntries: state.entries.filter(matchesFilters) });
}

function createRowButton(entry, index) {
  const name = entry.patient ?? entry.images[0];
  const [mark, tooltip] = entry.needs_arbitration
    ? ["≠", "The graders disagree"]
    : (STATUS_MARKS[entry.status] ?? []);
  const button = createElement(
    "button",
    {
      title: [name, entry.visit].filter(Boolean).join(" · "),
      ariaCurrent: entry.images.includes(state.image),
      dataset: { tone: entry.tone },
      onclick: () => openEntry(entry),
    },
    createElement(
      "span",
      { className: "name" },
      createElement(
        "bdi",
        {},
        name,
        entry.visit && createElement("small", {}, ` · ${entry.visit}`),
      ),
    ),
    createElement(
      "span",
      { className: "summary" },
      createElement("b", {}, entry.headline),
      entry.is_unassigned
        ? createElement("span", { className: "warning" }, "no patient")
        : entry.detail,
    ),
    mark && createElement("span", { className: "mark", title: tooltip }, mark),
  );
  Object.assign(button.style, { top: `${index * ROW_HEIGHT}px`, height: `${ROW_HEIGHT}px` });
  return button;
}

function renderRows() {
  getElement("rows").style.height = `${state.filteredEntries.length * ROW_HEIGHT}px`;
  const start = Math.floor(list.scrollTop / ROW_HEIGHT);
  const end = start + Math.ceil(list.clientHeight / ROW_HEIGHT) + 1;
  const visibleEntries = state.filteredEntries.slice(start, end);
  setChildren(
    getElement("rows"),
    visibleEntries.map((entry, index) => createRowButton(entry, start + index)),
  );
}

/** A button that applies the status filter `status`, if any entry matches it. */
function createShortcut(status, label) {
  const count = state.entries.filter(STATUS_FILTERS[status]).length;
  const select = getElement("status-filter");
  const onclick = () => {
    select.value = select.value === status ? "" : status;
    select.dispatchEvent(new Event("change"));
  };
  const properties = { onclick, ariaPressed: select.value === status };
  return count > 0 && createElement("button", properties, `${formatCount(count)} ${label}`);
}

function renderProgress() {
  const { entries, filteredEntries, isBlind } = state;
  const doneCount = filteredEntries.filter(STATUS_FILTERS.done).length;
  const counts = `${formatCount(doneCount)} of ${formatCount(filteredEntries.length)}`;
  getElement("progress-text").textContent = `${counts} ${isBlind ? "read" : "reviewed"}`;
  getElement("order-text").textContent = isBlind ? "Blind, by name" : "Urgent first";
  Object.assign(getElement("progress"), { max: filteredEntries.length || 1, value: doneCount });
  getElement("no-rows").hidden = Boolean(filteredEntries.length || !entries.length);
  setChildren(
    getElement("shortcuts"),
    createShortcut("unassigned", "without a patient"),
    createShortcut("disputed", "to arbitrate"),
  );
}

function scrollToCurrent() {
  const top = ROW_HEIGHT * getEntryIndex();
  if (top < 0) return;
  const minScrollTop = top + 2 * ROW_HEIGHT - list.clientHeight;
  list.scrollTop = Math.min(top, Math.max(list.scrollTop, minScrollTop));
}

/** Open the first match. Without one the focus stays here, so that Enter signs nothing. */
function handleSearchKey({ key, target }) {
  const [entry] = state.filteredEntries;
  if (key !== "Enter" || !entry) return;
  const terms = getSearchTerms();
  const matches = entry.images.filter((image) =>
    terms.every((term) => normalizeForSearch(image).includes(term)),
  );
  if (matches.length === 1) openImage(matches[0]);
  else openEntry(entry);
  target.blur();
}

getElement("search").oninput = applyFilters;
getElement("search").onkeydown = handleSearchKey;
for (const select of document.querySelectorAll(".filters select")) {
  select.onchange = () => {
    applyFilters();
    select.blur();
    if (getEntryIndex() < 0) openEntry(state.filteredEntries[0]);
  };
}
list.onscroll = renderRows;
new ResizeObserver(renderRows).observe(list);
subscribe(["image"], scrollToCurrent);
subscribe(["filteredEntries", "image"], renderRows);
subscribe(["filteredEntries"], renderProgress);
