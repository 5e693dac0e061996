"use strict";
// Parses the embedded tables. Labels and sort keys come from clinical/triage.py.
globalThis.cohort = (() => {
  const readTable = (name) =>
    [...document.querySelectorAll(`script[data-table="${name}"]`)].flatMap((script) =>
      JSON.parse(script.textContent));
  const [schema] = readTable("schema");

  const [reports, letters] = readTable("documents")[0].map((entries) => new Map(entries));

  // Copies of one complete object share its hidden class. Adding keys one by one is much slower.
  function readRows(name, columns, derivedColumns) {
    const emptyRow = Object.fromEntries(
      [...columns, ...derivedColumns, "category", "urgency", "searchText"].map((column) => [column, null]));
    return readTable(name).map((values) => {
      const row = { ...emptyRow };
      for (let index = 0; index < columns.length; index++) row[columns[index]] = values[index];
      return row;
    });
  }

  function compareSortKeys({ sort_key: first }, { sort_key: second }) {
    for (let index = 0; index < first.length; index++) {
      if (first[index] !== second[index]) return first[index] - second[index];
    }
    return 0;
  }

  function sortByUrgency(rows) {
    rows.sort(compareSortKeys).forEach((row, index) => { row.urgency = index; });
    return rows;
  }

  const readImageRows = (name) => readRows(name, schema.image_columns, ["review", "isUnassigned"]);
  const unassignedImages = readImageRows("unassigned");

  // The largest table. It is parsed only when the photograph list is first shown.
  function readImages() {
    const unassignedNames = new Set(unassignedImages.map((row) => row.image));
    // An unassigned file that no run has read yet is not in the `images` table.
    const images = readImageRows("images").concat(unassignedImages.filter((row) => row.status === "pending"));
    const countColumns = schema.image_columns.filter((column) => column.endsWith("_count"));
    for (const row of images) {
      // Without a gradable image, a count of 0 would read as healthy.
      if (row.status !== "ok") for (const column of countColumns) row[column] = null;
      row.category = schema.categories[row.sort_key[0]];
      row.review = row.review_finished ? "Reviewed" : row.reviewed ? "In review" : null;
      row.eye = row.listed_eye ?? row.eye;
      row.isUnassigned = unassignedNames.has(row.image);
    }
    return sortByUrgency(images);
  }

  const visits = readRows("visits", schema.visit_columns, ["isLatest"]);
  visits.forEach((row, index) => {
    row.category = schema.actions[row.sort_key[0]];
    row.isLatest = visits[index + 1]?.patient !== row.patient; // a patient's visits are in time order
  });

  return { schema, reports, letters, unassignedImages, readImages, visits: sortByUrgency(visits) };
})();
