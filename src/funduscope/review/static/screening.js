// The result of the visit, and the screening result of the photograph with its evidence.

import { createActionButton } from "./controls.js";
import { createElement, createMutedText, createWarning, getElement, setChildren } from "./dom.js";
import { formatPercent, formatTimestamp, formatTitle } from "./formatting.js";
import { getOtherFields, state, subscribe } from "./state.js";

const MAX_GRADE = 4;
const KINDS_ALLOWED_BY_GRADE = { 0: [], 1: ["microaneurysms", "red_lesions"] };
const SOURCE_LABELS = { open: "Automatic", begun: "With corrections", done: "Signed" };

function createMetrics({
  grade,
  min_grade: minGrade,
  dme_risk: risk,
  referable_probability: probability,
}) {
  const hasManualGrade = state.photograph.review.verdict.grade !== null;
  const createMetric = (name, value) =>
    createElement("div", {}, createElement("dt", {}, name), createElement("dd", {}, value ?? "–"));
  const probabilityText =
    probability === null ? null : probability > 0.995 ? "> 99 %" : formatPercent(probability);
  return createElement(
    "dl",
    { className: "metrics" },
    createMetric(
      "Grade",
      grade ?? (minGrade === null || minGrade === MAX_GRADE ? minGrade : `at least ${minGrade}`),
    ),
    createMetric("Edema risk", risk),
    !hasManualGrade && createMetric("Referable", probabilityText),
  );
}

function createReadList({ reads, needs_arbitration: needsArbitration }) {
  const createRead = ({ by, description, is_blind: isBlind }) =>
    createElement(
      "p",
      {},
      createElement("bdi", {}, by),
      `${isBlind ? ", blind" : ""}: ${description}`,
    );
  if (!reads.length) return null;
  return createElement(
    "div",
    { id: "reads" },
    needsArbitration && createWarning("The graders disagree. Give the final grade, and sign."),
    reads.map(createRead),
  );
}

function createOtherGradeWarning({ grade, ungradable }) {
  const otherGrade = getOtherFields()
    .map(({ review }) => review.verdict.grade)
    .find(Number.isInteger);
  if (grade !== null || ungradable || otherGrade === undefined) return null;
  return createWarning(
    `Grade ${otherGrade} of the other field does not apply here until you give it again.`,
  );
}

function createResult({ result, screening, quality_reason: reason, automatic, review, lesions }) {
  const differsFromAutomatic =
    automatic.category !== result.category || automatic.detail !== result.detail;
  const allowedKinds = KINDS_ALLOWED_BY_GRADE[review.verdict.grade];
  const conflictCount =
    allowedKinds && lesions.filter(({ kind }) => !allowedKinds.includes(kind)).length;
  const automaticText = [automatic.headline, automatic.detail].filter(Boolean).join(", ");
  return [
    createElement(
      "h2",
      {},
      result.headline,
      createElement("small", {}, SOURCE_LABELS[result.status]),
    ),
    createReadList(review),
    createOtherGradeWarning(review.verdict),
    screening && createMetrics(screening),
    createElement("p", {}, screening ? screening.evidence : `${formatTitle(reason)}.`),
    createMutedText(
      screening
        ? `Not assessed: ${screening.not_assessed.join(", ")}.`
        : "There is no screening result. Retake it or refer; if you can judge it, give your grade.",
    ),
    conflictCount > 0 &&
      createWarning(
        `The grade rules out ${conflictCount} of the marked lesions. They still count in the measurements.`,
      ),
    differsFromAutomatic && createMutedText(`Automatic result: ${automaticText}.`),
    review.finished &&
      createMutedText(`Signed by ${review.signed_by}, ${formatTimestamp(review.signed_at)}.`),
  ].filter(Boolean);
}

const createMaskNotice = () => [
  createElement("h2", {}, "Blind read"),
  createMutedText(
    "The automatic result and other graders' work stay hidden until you submit your grade. " +
      "A submitted grade is on record: it can be overruled, but not undone.",
  ),
];

function renderScreening() {
  const { photograph } = state;
  const section = getElement("screening");
  section.hidden = !photograph;
  if (!photograph) return;
  section.dataset.tone = photograph.result.tone;
  setChildren(section, photograph.is_masked ? createMaskNotice() : createResult(photograph));
}

function renderVisitResult() {
  const section = getElement("visit-result");
  const { entry, patient, reason } = state.visit ?? {};
  section.hidden = !entry?.is_unassigned && (!patient || entry.is_masked);
  if (section.hidden) return;
  section.dataset.tone = entry.tone;
  setChildren(
    section,
    patient
      ? [
          createElement("p", {}, "This visit: ", createElement("b", {}, entry.headline)),
          reason && createMutedText(formatTitle(reason)),
        ]
      : [createWarning("This photograph has no patient."), createActionButton("assign", "Assign…")],
  );
}

subscribe(["config", "photograph"], renderScreening);
subscribe(["image"], () => (getElement("tab-result").scrollTop = 0));
subscribe(["config", "visit"], renderVisitResult);
