// Tab switching, and the measurements and history tabs.

import {
  createElement,
  createMutedText,
  createSection,
  createTable,
  getElement,
  setChildren,
} from "./dom.js";
import { ABBREVIATIONS, formatTimestamp, formatTitle } from "./formatting.js";
import { state, subscribe } from "./state.js";

const QUADRANTS = ["superior_nasal", "superior_temporal", "inferior_nasal", "inferior_temporal"];
const SIDES = ["superior", "nasal", "inferior", "temporal"];
const SUBFIELDS = [
  "central",
  ...["inner", "outer"].flatMap((ring) => SIDES.map((side) => `${ring}_${side}`)),
];

function renderMeasurements() {
  const { measurements: values, kinds } = state.photograph;
  const formatSignificant = (column) =>
    (values[column] ?? null) === null ? "–" : Number(values[column].toPrecision(3));
  const formatInteger = (column) => values[column] ?? "–";
  const [unit, unitName] = values.pixel_size_mm ? ["mm", "mm"] : ["dd", "DD"];
  const layers = kinds.includes("red_lesions")
    ? ["red_lesions", ...state.config.lesion_kinds]
    : state.config.lesion_kinds;
  const createHeaderRow = () => [
    "",
    ...layers.map((layer) =>
      createElement("abbr", { title: formatTitle(layer) }, ABBREVIATIONS[layer]),
    ),
  ];
  const createRow = (name, column, format = formatInteger) => [
    name,
    ...layers.map((layer) => format(`${layer}_${column}`)),
  ];
  const formatFixed = (column) => values[column]?.toFixed(2) ?? "–";
  const createRegionTable = (group, names) =>
    createTable([
      createHeaderRow(),
      ...names.map((name) => createRow(formatTitle(name), `${group}_${name}`)),
    ]);
  const totals = [
    createRow("Count", "count"),
    createRow(`Area, ${unitName}²`, `area_${unit}2`, formatFixed),
    createRow(`To fovea, ${unitName}`, `nearest_to_fovea_${unit}`, formatFixed),
  ];
  const anatomy = [
    ["Disc diameter, px", formatSignificant("disc_diameter_px")],
    [`Disc to fovea, ${unitName}`, formatSignificant(`disc_to_fovea_${unit}`)],
    ["Artery to vein ratio (AVR)", formatSignificant("avr")],
    [`Artery calibre (CRAE), ${unitName}`, formatSignificant(`crae_${unit}`)],
    [`Vein calibre (CRVE), ${unitName}`, formatSignificant(`crve_${unit}`)],
    ["Vessel density", formatSignificant("vessel_density")],
    ["Vessel width, px", formatSignificant("vessel_mean_width_px")],
    ["Tortuosity", formatSignificant("vessel_tortuosity")],
    ["Fractal dimension", formatSignificant("vessel_fractal_dimension")],
  ];
  return [
    createSection(
      "Lesions",
      createTable([createHeaderRow(), ...totals]),
      createMutedText("DD: disc diameters. A dash: not assessed, or none to measure."),
    ),
    createSection("By quadrant", createRegionTable("quadrant", QUADRANTS)),
    createSection("By ETDRS subfield", createRegionTable("etdrs", SUBFIELDS)),
    createSection("Anatomy", createTable(anatomy)),
  ];
}

function renderHistory() {
  const createEntry = ({ description, by, at }) => {
    const caption = [by, at && formatTimestamp(at)].filter(Boolean).join(" · ");
    return createElement("div", {}, description, createMutedText(caption));
  };
  const entries = state.photograph.history.toReversed().map(createEntry);
  return createSection(
    "Edits, the latest first",
    entries.length ? entries : createMutedText("None yet. This is the automatic result."),
  );
}

subscribe(["config", "photograph", "tab"], () => {
  for (const tab of document.querySelectorAll(".tab")) tab.hidden = tab.id !== `tab-${state.tab}`;
  getElement("verdict").hidden = state.tab === "teach";
  const render = { measurements: renderMeasurements, history: renderHistory }[state.tab];
  if (!state.photograph || !render) return;
  const content = state.photograph.is_masked
    ? createSection("Blind read", createMutedText("Hidden until you submit your grade."))
    : render();
  setChildren(getElement(`tab-${state.tab}`), content);
});
