// Display names, colours and number formats.

export const ABBREVIATIONS = {
  microaneurysms: "MA",
  hemorrhages: "HE",
  hard_exudates: "EX",
  soft_exudates: "SE",
  red_lesions: "Red",
};

export const BOX_COLOURS = {
  disc: "#c8afff",
  macula: "#ffe27a",
  exudate: "#3fe0a8",
  hemorrhage: "#5aa2ff",
  background: "#e8e8e8",
};

export const formatTitle = (name) => name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");
export const formatSingular = (kind) => formatTitle(kind).slice(0, -1);
export const formatPercent = (fraction) => `${Math.round(100 * fraction)} %`;
export const formatCount = (number) => number.toLocaleString("en");

export const formatTimestamp = (time) =>
  new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

// Letters that Unicode does not decompose into a base letter and a mark.
const BASE_LETTERS = { ß: "ss", ø: "o", ł: "l", đ: "d", æ: "ae", œ: "oe", ı: "i" };

/** Remove case, accents and invisible characters, so that "muller" matches "Müller". */
export const normalizeForSearch = (text) =>
  text
    .normalize("NFKD")
    .toLowerCase()
    .replace(/[\p{M}\p{Cf}]/gu, "")
    .replace(/[ßøłđæœı]/g, (letter) => BASE_LETTERS[letter]);

/** The distance between two image points, in each unit that `photograph` has a scale for. */
export function formatDistance(start, end, { pixel_size_mm: pixelSize, disc }) {
  const pixels = Math.hypot(end[0] - start[0], end[1] - start[1]);
  const texts = [
    pixelSize && `${formatCount(Math.round(1000 * pixels * pixelSize))} µm`,
    disc && `${(pixels / disc.diameter_px).toFixed(2)} DD`,
    `${Math.round(pixels)} px`,
  ];
  return texts.filter(Boolean).join(" · ");
}
