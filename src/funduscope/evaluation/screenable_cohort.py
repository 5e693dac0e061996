"""Labelled findings that can be screened with any calibration, without running a network."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np

from funduscope import pipeline
from funduscope.clinical.assessment import assess_screening
from funduscope.core.analysis import Analysis, Calibration
from funduscope.core.errors import InputError
from funduscope.core.summary import Row, build_error_row, build_summary_row
from funduscope.datasets.samples import Sample
from funduscope.evaluation.calibration_fitting import CalibrationCase
from funduscope.evaluation.labels import Label
from funduscope.evaluation.level import Level
from funduscope.evaluation.units import LabelledCohort, Unit, build_units, get_group, trim_row
from funduscope.exporters.stored_results import ProgressTracker

_logger = logging.getLogger(__name__)


def strip_analysis(analysis: Analysis) -> Analysis:
    """Return `analysis` with only what screening and `trim_row` need; it keeps no pixels."""
    findings = replace(
        analysis.findings,
        frame=replace(analysis.findings.frame),  # a copy without the cached mask
        candidates=(),
        probabilities={},
        vessels=None,
        vein_probability=None,
        vessel_tree=None,
    )
    measurements = trim_row(dict(analysis.measurements))
    load_preview = partial(np.empty, (0, 0, 3), np.uint8)
    return replace(
        analysis, findings=findings, measurements=measurements, load_preview=load_preview
    )


@dataclass(frozen=True)
class ScreenableCohort:
    """A labelled cohort, with the stripped analysis and data set name of each readable image."""

    labelled: LabelledCohort
    analyses: Mapping[str, Analysis]
    datasets: Mapping[str, str]

    @classmethod
    def from_samples(
        cls,
        samples: Sequence[Sample],
        method: str,
        model_directory: Path,
        track_progress: ProgressTracker | None = None,
    ) -> Self:
        """Analyse the graded `samples`. An unreadable image is logged and counts as ungradable."""
        pipeline.load_model(method, model_directory)  # an invalid model is not an unreadable image
        graded_samples = [sample for sample in samples if sample.referable is not None]
        results = map(partial(_analyze_sample, method, model_directory), graded_samples)
        tracked_results = (
            track_progress(results, len(graded_samples)) if track_progress else results
        )
        rows, labels, analyses = [], {}, {}
        for sample, (row, analysis) in zip(graded_samples, tracked_results, strict=True):
            patient = sample.group if sample.patient else None
            rows.append(row | {"patient": patient, "visit": sample.visit, "listed_eye": sample.eye})
            labels[row["image"]] = Label(sample.grade, sample.dme_risk, has_dr=sample.has_dr)
            if analysis:
                analyses[row["image"]] = analysis
        datasets = {str(sample.image): sample.dataset for sample in graded_samples}
        return cls(LabelledCohort(rows, labels), analyses, datasets)

    def select_groups(self, groups: Collection[str]) -> Self:
        """Return the cohort of the images whose `get_group` is in `groups`."""
        rows = [row for row in self.labelled.rows if get_group(row) in groups]
        return replace(self, labelled=replace(self.labelled, rows=rows))

    def screen(self, calibration: Calibration) -> dict[Level, list[Unit]]:
        """Return the labelled units of each level, as `calibration` would decide them."""
        rows = [self._screen_row(row, calibration) for row in self.labelled.rows]
        return build_units(replace(self.labelled, rows=rows))

    def list_cases(self, excluded_groups: Collection[str] = ()) -> list[CalibrationCase]:
        """Return the gradable images whose own grades decide referral, for `fit_calibration`."""
        cases = []
        for row in self.labelled.rows:
            name, label = row["image"], self.labelled.get_image_label(row)
            if name not in self.analyses or get_group(row) in excluded_groups:
                continue
            sample = Sample(
                Path(name),
                self.datasets[name],
                has_dr=label.has_retinopathy,
                grade=label.grade,
                dme_risk=label.dme_risk,
            )
            quality = self.analyses[name].quality
            if (quality.gradable or quality.doubt) and sample.referable is not None:
                cases.append(CalibrationCase(self.analyses[name].findings, sample))
        return cases

    def _screen_row(self, row: Row, calibration: Calibration) -> Row:
        if (analysis := self.analyses.get(row["image"])) is None:
            return row
        quality, has_red_lesions, screening = assess_screening(
            analysis.findings, analysis.quality, calibration
        )
        analysis = replace(
            analysis, quality=quality, has_red_lesions=has_red_lesions, screening=screening
        )
        return row | trim_row(build_summary_row(row["image"], analysis))


def _analyze_sample(
    method: str, model_directory: Path, sample: Sample
) -> tuple[Row, Analysis | None]:
    try:
        analysis = pipeline.analyze(sample.image, method=method, model=model_directory)
    except InputError as error:
        _logger.warning("Counted as ungradable: %s", error)
        return build_error_row(str(sample.image), str(error)), None
    row = trim_row(build_summary_row(str(sample.image), analysis))
    return row, strip_analysis(analysis)
