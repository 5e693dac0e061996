// Sorts, filters and paginates the current list. Only one page of rows is in the DOM.
(() => {
  const PAGE_SIZE = 50;
  const { views } = globalThis;
  const { createElement, formatCount } = globalThis.dom;
  const getElement = (id) => document.getElementById(id);
  const normalizeText = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
  const INITIAL_STATE = { filterIndex: 0, search: "", sortKey: "urgency", direction: 1, pageIndex: 0 };

  // The state is stored in the history entry, so Back and Reload restore the list and its controls
  // together. A URL would put patient IDs in the browser's history. A rewritten page may differ.
  let state = { viewIndex: 0, ...INITIAL_STATE };
  if (views[history.state?.viewIndex]?.load().filters[history.state.filterIndex]) state = history.state;
  let view, sortedRows, matchingRows;

  function updateState(changes) {
    const previous = state;
    state = { ...state, pageIndex: 0, ...changes };
    const hasNewView = view !== views[state.viewIndex].load();
    if (hasNewView) renderView();
    if (hasNewView || previous.sortKey !== state.sortKey || previous.direction !== state.direction) sortRows();
    filterRows();
    renderPage();
    history.replaceState(state, "");
  }

  function sortRows() {
    const { sortKey, direction } = state;
    const compare = (a, b) => (a === null) - (b === null) || direction * ((a > b) - (a < b));
    sortedRows = view.rows.toSorted((a, b) => compare(a[sortKey], b[sortKey]));
  }

  function filterRows() {
    matchingRows = sortedRows.filter(view.filters[state.filterIndex].matches);
    const query = normalizeText(state.search.trim());
    if (!query) return;
    for (const row of matchingRows) row.searchText ??= normalizeText(view.getSearchText(row));
    // An exact ID precedes the IDs that contain it.
    const isExact = (row) => normalizeText(row.patient ?? "") === query;
    matchingRows = matchingRows.filter((row) => row.searchText.includes(query));
    const { true: exactRows = [], false: otherRows = [] } = Object.groupBy(matchingRows, isExact);
    matchingRows = exactRows.concat(otherRows);
  }

  function createHeading({ title, key, className = "" }) {
    const initialDirection = className === "number" ? -1 : 1;
    const onclick = () =>
      updateState({ sortKey: key, direction: state.sortKey === key ? -state.direction : initialDirection });
    return createElement("th", { className }, key ? createElement("button", { onclick }, title) : title);
  }

  function renderView() {
    view = views[state.viewIndex].load();
    getElement("search").placeholder = view.placeholder;
    getElement("hint").textContent = view.hint;
    getElement("charts").replaceChildren(...view.createCharts());
    getElement("head").replaceChildren(...view.columns.map(createHeading));
    getElement("filter").replaceChildren(...view.filters.map(({ label }) => createElement("option", {}, label)));
    getElement("counts").replaceChildren(...view.filters.flatMap(({ label, tone, matches }, filterIndex) => {
      if (tone === undefined) return [];
      const total = createElement("strong", {}, formatCount(view.rows.filter(matches).length));
      const onclick = () => updateState({ filterIndex });
      return createElement("button", { className: `card ${tone}`, onclick }, total, label);
    }));
  }

  function renderPage() {
    const lastPageIndex = Math.max(0, Math.ceil(matchingRows.length / PAGE_SIZE) - 1);
    state.pageIndex = Math.min(state.pageIndex, lastPageIndex);
    const start = state.pageIndex * PAGE_SIZE;
    const rows = matchingRows.slice(start, start + PAGE_SIZE);
    const createCell = (row, { render, key, className = "" }) =>
      createElement("td", { className }, (render ? render(row) : row[key]) ?? "–");
    getElement("rows").replaceChildren(
      ...rows.map((row) => createElement("tr", {}, ...view.columns.map((column) => createCell(row, column)))));
    getElement("shown").textContent = rows.length
      ? `${formatCount(start + 1)}–${formatCount(start + rows.length)} of ${formatCount(matchingRows.length)}`
      : "None";
    getElement("previous").disabled = state.pageIndex === 0;
    getElement("next").disabled = state.pageIndex === lastPageIndex;
    getElement("filter").selectedIndex = state.filterIndex;
    if (getElement("search").value !== state.search) getElement("search").value = state.search;
    for (const [index, heading] of [...getElement("head").children].entries()) {
      const order = state.direction > 0 ? "ascending" : "descending";
      heading.ariaSort = view.columns[index].key === state.sortKey ? order : null;
    }
    markPressed("counts", state.filterIndex);
    markPressed("views", state.viewIndex);
  }

  function markPressed(id, pressedIndex) {
    for (const [index, button] of [...getElement(id).children].entries()) button.ariaPressed = index === pressedIndex;
  }

  function renderUnassignedAlert() {
    const { unassignedImages: unassignedRows } = globalThis.cohort;
    if (!unassignedRows.length) return;
    const referableCount = unassignedRows.filter((row) => row.referable).length;
    const alert = getElement("unassigned");
    alert.hidden = false;
    alert.querySelector("strong").textContent =
      `Photographs without a patient: ${formatCount(unassignedRows.length)} (${formatCount(referableCount)} referable).`;
    alert.querySelector("button").onclick = () => {
      const viewIndex = views.length - 1;
      const filterIndex = views[viewIndex].load().filters.findIndex((filter) => filter.isUnassigned);
      updateState({ ...INITIAL_STATE, viewIndex, filterIndex });
    };
  }

  if (views.length > 1) {
    getElement("grouped-tables").hidden = false;
    getElement("views").append(...views.map(({ label }, viewIndex) =>
      createElement("button", { onclick: () => updateState({ ...INITIAL_STATE, viewIndex }) }, label)));
  }
  renderUnassignedAlert();
  getElement("search").oninput = ({ target }) => updateState({ search: target.value });
  getElement("filter").onchange = ({ target }) => updateState({ filterIndex: target.selectedIndex });
  getElement("previous").onclick = () => updateState({ pageIndex: state.pageIndex - 1 });
  getElement("next").onclick = () => updateState({ pageIndex: state.pageIndex + 1 });
  updateState(state);
})();
