// Defines the columns, filters and charts of the patient list and the photograph list.
globalThis.dom = {
  // String children become text nodes, so no value is parsed as markup.
  createElement(tag, properties, ...children) {
    const element = Object.assign(document.createElement(tag), properties);
    element.append(...children);
    return element;
  },
  formatCount: (count) => count.toLocaleString("en"),
};

globalThis.views = (() => {
  const { schema, reports, letters, unassignedImages, readImages, visits } = globalThis.cohort;
  const { createElement, formatCount } = globalThis.dom;
  const encodePath = (path) => path.split("/").map(encodeURIComponent).join("/");
  const createNote = (text) => createElement("div", { className: "muted" }, text ?? "");
  const createTag = ({ category }) =>
    createElement("span", { className: `tag ${category.tone}` }, category.label);
  const createNumberColumn = (title, key, render) => ({ title, key, render, className: "number" });
  const hasValues = (rows, key) => rows.some((row) => row[key] !== null);

  function createThumbnail(row) {
    if (row.status !== "ok" && row.status !== "ungradable") return "";
    const href = `images/${encodePath(row.image)}/overlay.jpg`;
    const image = createElement("img", { src: href, alt: "Overlay", loading: "lazy", decoding: "async" });
    image.onerror = () => image.parentNode.remove(); // `--save` may have omitted the overlays
    return createElement("a", { href, title: row.image }, image);
  }

  function createDocumentLinks(paths, prefix = "") {
    const links = (paths ?? []).map((path) =>
      createElement("a", { href: encodePath(path) }, path.split(".").at(-1).toUpperCase()));
    return createElement("div", { className: "links" }, links.length ? prefix : "", ...links);
  }

  function createField([name, status, categoryIndex]) {
    if (status === "missing" || status === "pending") {
      const caption = createElement("figcaption", {}, `${name}: ${status}`);
      return createElement("figure", { className: "unknown" }, caption);
    }
    const { label, tone } = schema.categories[categoryIndex];
    return createElement("figure", { className: tone }, createThumbnail({ image: name, status }),
      createElement("figcaption", { title: name }, label), createDocumentLinks(reports.get(name)));
  }

  const createEyeColumn = (title, side) => ({
    title,
    render: ({ eyes: { [side]: fields = [] } }) => fields.length
      ? createElement("div", { className: "fields" }, ...fields.map(createField))
      : createNote(side === "unknown" ? "" : "No photograph"),
  });

  const createCategoryFilters = (categories) =>
    categories.map((category) => ({ ...category, matches: (row) => row.category === category }));

  function createChart(images, title, labels, getBin) {
    const totals = new Array(labels.length + 1).fill(0);
    for (const row of images) totals[getBin(row) ?? labels.length] += 1;
    const bars = [...labels, "Not assessed"].flatMap((label, index) => {
      const bar = createElement("i", { className: index === labels.length ? "missing" : "" });
      bar.style.width = `${(100 * totals[index]) / Math.max(1, ...totals)}%`;
      const total = createElement("span", { className: "number" }, formatCount(totals[index]));
      return [createElement("span", {}, label), bar, total];
    });
    return createElement("div", {},
      createElement("h3", {}, title), createElement("div", { className: "bars" }, ...bars));
  }

  function createCharts(images) {
    const numberLabels = (labels) => labels.map((label, index) => `${index} ${label}`);
    const findBin = (value, edges) => (value === null ? null : edges.filter((edge) => value >= edge).length);
    return [
      createChart(images, "Retinopathy grade", numberLabels(schema.grade_labels), (row) => row.grade ?? row.min_grade),
      createChart(images, "Macular edema risk", numberLabels(schema.dme_risk_labels), (row) => row.dme_risk),
      createChart(images, "Probability of referable disease", ["below 0.1", "0.1–0.5", "0.5–0.9", "0.9 or more"],
        (row) => findBin(row.referable_probability, [0.1, 0.5, 0.9])),
      createChart(images, "Red lesions per photograph", ["0", "1–4", "5–19", "20 or more"],
        (row) => findBin(row.red_lesions_count, [1, 5, 20])),
    ];
  }

  // A filter with a `tone` also gets a count button.
  const hasEarlierVisits = visits.some((row) => !row.isLatest);
  const hasLetters = letters.size > 0 && visits.some((row) => letters.has(row.letter_stem));
  const createPatientView = () => ({
    rows: visits,
    placeholder: "Patient ID or reason",
    getSearchText: (row) => [row.patient, row.visit, row.referral_reason, row.reason].join(" "),
    hint: hasLetters ? "" : "To link the letters here, run: funduscope report OUT --by-patient",
    createCharts: () => [],
    filters: [
      { label: hasEarlierVisits ? "All visits" : "All patients", tone: "", matches: () => true },
      ...createCategoryFilters(schema.actions),
      ...(hasEarlierVisits ? [{ label: "Latest visit of each patient", matches: (row) => row.isLatest }] : []),
      { label: "Signed", matches: (row) => row.signed_by },
      { label: "Not yet signed", matches: (row) => !row.signed_by },
    ],
    columns: [
      {
        title: "Patient", key: "patient", className: "name",
        render: (row) => createElement("div", {}, createElement("bdi", {}, row.patient),
          createNote(row.visit === null ? "" : `Visit ${row.visit}`),
          createNote(row.isLatest ? "" : "Has a later visit")),
      },
      {
        title: "Action", key: "urgency", className: "name",
        render: (row) => createElement("div", {}, createTag(row),
          ...(row.referral_reason ?? "").split(/ (?=(?:left|right|unknown) eye: )/).map(createNote), createNote(row.reason)),
      },
      createNumberColumn("Grade", hasValues(visits, "grade") ? "grade" : "min_grade",
        (row) => row.grade ?? (row.min_grade ? `≥ ${row.min_grade}` : row.min_grade)),
      createNumberColumn("Edema risk", "dme_risk"),
      createEyeColumn("Right eye", "right"),
      createEyeColumn("Left eye", "left"),
      ...(visits.some((row) => row.eyes.unknown) ? [createEyeColumn("Side unknown", "unknown")] : []),
      ...(hasValues(visits, "signed_by") ? [{ title: "Signed by", key: "signed_by", render: (row) => row.signed_by ?? "" }] : []),
      ...(hasLetters ? [{ title: "Letter", render: (row) => createDocumentLinks(letters.get(row.letter_stem)) }] : []),
    ],
  });

  const createCountColumns = (images) => schema.lesion_layers
    .map(({ name, label }) => createNumberColumn(label, `${name}_count`))
    .filter(({ key }) => hasValues(images, key))
    .filter(({ key }) => key !== "red_lesions_count" || !hasValues(images, "microaneurysms_count"));
  const createPhotographView = (images) => ({
    rows: images,
    placeholder: visits.length ? "Name, patient or reason" : "Name or reason",
    getSearchText: (row) => [row.image, row.patient, row.reason].join(" "),
    hint: images.some((row) => reports.has(row.image)) ? "" : "To link the reports here, run: funduscope report OUT",
    createCharts: () => createCharts(images),
    filters: [
      { label: "All photographs", tone: "", matches: () => true },
      ...createCategoryFilters(schema.categories),
      { label: "Reviewed", tone: "", matches: (row) => row.review_finished },
      { label: "Not yet reviewed", matches: (row) => !row.review_finished },
      { label: "Red lesions", matches: (row) => row.has_red_lesions },
      { label: "Grade 3 or more", matches: (row) => (row.grade ?? row.min_grade) >= 3 },
      { label: "Edema risk 2", matches: (row) => row.dme_risk === 2 },
      ...(unassignedImages.length
        ? [{ label: "Without a patient", isUnassigned: true, matches: (row) => row.isUnassigned }] : []),
    ],
    columns: [
      { title: "", render: createThumbnail },
      {
        title: "Photograph", key: "image", className: "name",
        render: (row) => createElement("div", {}, createElement("bdi", {}, row.image),
          createNote(row.patient === null ? "" : `Patient ${row.patient}`), createNote(row.reason),
          createNote(row.source_absent ? "Source file absent" : ""), createDocumentLinks(reports.get(row.image), "Report")),
      },
      { title: "Result", key: "urgency", render: createTag },
      createNumberColumn("Probability", "referable_probability", (row) => row.referable_probability?.toFixed(2)),
      ...(hasValues(images, "grade") ? [createNumberColumn("Grade", "grade")] : []),
      createNumberColumn("Grade at least", "min_grade"),
      createNumberColumn("Edema risk", "dme_risk"),
      ...createCountColumns(images),
      { title: "Eye", key: "eye" },
      ...(hasValues(images, "review") ? [{ title: "Review", key: "review", render: (row) => row.review ?? "" }] : []),
    ],
  });

  function defineView(label, createView) {
    let view;
    return { label, load: () => (view ??= createView()) };
  }

  const photographs = defineView("Photographs", () => createPhotographView(readImages()));
  return visits.length ? [defineView("Patients", createPatientView), photographs] : [photographs];
})();
