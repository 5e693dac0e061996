"""The operating point, and the model directories that `calibrate` and `train` write."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from cohort_helpers import (
    PATTERN,
    install_stub_pipeline,
    run_stub,
    write_manifest,
    write_stub_image,
)
from factories import CALIBRATION, LEFT_EYE, PROVENANCE, RIGHT_EYE, make_findings, make_lesion
from review_helpers import make_analysis
from typer.testing import CliRunner

from funduscope import InputError, pipeline
from funduscope.cli import app
from funduscope.clinical.calibration import read_calibration, write_calibration
from funduscope.core.analysis import Quality
from funduscope.core.image_scores import GRADE_OUTPUTS, REFERABLE, ImageScores
from funduscope.core.layers import LESION_KINDS
from funduscope.core.summary import build_summary_row
from funduscope.datasets.samples import Sample
from funduscope.datasets.splits import TrainingData
from funduscope.evaluation.calibration import calibrate, calibrate_trained_model
from funduscope.evaluation.calibration_search import CalibrationTarget, search_calibration
from funduscope.evaluation.labels import Label
from funduscope.evaluation.level import Level
from funduscope.evaluation.operating_point import ThresholdSelector, split_into_folds
from funduscope.evaluation.screenable_cohort import ScreenableCohort
from funduscope.evaluation.units import LabelledCohort, Outcome, build_units, trim_row
from funduscope.inference.model_store import BUNDLED_MODELS_DIRECTORY

SHARP = Quality(True, scores={"sharpness": 1.0})
# The probability is the sigmoid of the image head's logit, which is exact for the data below.
HEAD_CALIBRATION = replace(
    CALIBRATION,
    weights=dict.fromkeys(LESION_KINDS, 0.1) | {REFERABLE: 1.0},
    intercept=0.0,
    referable_threshold=0.5,
)


def make_cohort(patient_count, seed=0):
    """Half the patients are referable in both eyes. Logits are N(±2, 2) by label."""
    rng, template = np.random.default_rng(seed), make_analysis(quality=SHARP)
    rows, labels, analyses = [], {}, {}
    for patient in range(patient_count):
        for side, landmarks in (("left", LEFT_EYE), ("right", RIGHT_EYE)):
            name, grade = f"{patient}_{side}", 2 * (patient % 2)
            logits = dict.fromkeys(GRADE_OUTPUTS, -9.0) | {REFERABLE: rng.normal(2 * grade - 2, 2)}
            scores = ImageScores(logits, dict.fromkeys(LESION_KINDS, 0.0))
            findings = replace(make_findings(landmarks=landmarks), image_scores=scores)
            analyses[name] = replace(template, findings=findings, eye=side)
            row = trim_row(build_summary_row(name, analyses[name]))
            rows.append(row | {"patient": str(patient), "listed_eye": side})
            labels[name] = Label(grade)
    datasets = dict.fromkeys(analyses, "synthetic")
    return ScreenableCohort(LabelledCohort(rows, labels), analyses, datasets)


def compute_sensitivity(cohort, calibration, level):
    units = [unit for unit in cohort.screen(calibration)[level] if unit.label.is_referable]
    return np.mean([unit.outcome is Outcome.REFERRED for unit in units])


@pytest.fixture(scope="module")
def cohort():
    return make_cohort(80)


def test_threshold_reaches_target_and_falls_as_target_rises(cohort):
    thresholds = {}
    for level in (Level.EYE, Level.PATIENT):
        selector = ThresholdSelector(cohort, HEAD_CALIBRATION, level)
        for target in (0.85, 0.9, 1.0):
            calibration = selector.select(target, 0.5)
            assert target <= compute_sensitivity(cohort, calibration, level) <= target + 0.1
            thresholds[level, target] = calibration.referable_threshold
        assert thresholds[level, 0.85] > thresholds[level, 0.9] > thresholds[level, 1.0]
    assert thresholds[Level.PATIENT, 0.9] > thresholds[Level.EYE, 0.9]


def test_low_target_never_clears_near_certain_images(cohort):
    selector = ThresholdSelector(cohort, HEAD_CALIBRATION, Level.PATIENT)
    assert 0.5 < selector.select(0.1, 0.5).referable_threshold <= 0.9


def test_threshold_from_few_patients_holds_on_new_ones_on_average():
    population = make_cohort(400, seed=1)
    selector = ThresholdSelector(population, HEAD_CALIBRATION, Level.PATIENT)
    units = population.screen(HEAD_CALIBRATION)[Level.PATIENT]
    scores = np.array([unit.row["referable_probability"] for unit in units[1::2]])
    groups = frozenset(unit.group for unit in units)
    thresholds = [
        selector.select(0.9, 0.5, groups - fold).referable_threshold
        for fold in split_into_folds(units, 10)
    ]
    assert 0.89 <= np.mean(scores >= np.array(thresholds)[:, None]) < 0.98


def test_folds_partition_patients_by_label(cohort):
    units = build_units(cohort.labelled)[Level.PHOTOGRAPH]
    folds = split_into_folds(units, 5)
    assert sum(map(len, folds)) == len(frozenset().union(*folds)) == 80
    referable_groups = {unit.group for unit in units if unit.label.is_referable}
    assert [len(fold & referable_groups) for fold in folds] == [8] * 5


@pytest.mark.parametrize(("intercept", "is_refitted"), [(0.0, False), (4.0, True)])
def test_weights_are_refitted_only_if_that_is_better(cohort, intercept, is_refitted):
    current = replace(HEAD_CALIBRATION, intercept=intercept)
    result = search_calibration(cohort, current, CalibrationTarget(0.9, Level.PATIENT))
    assert result.is_refitted == is_refitted
    assert abs(result.calibration.intercept) < 1
    assert result.cross_validated["referable.sensitivity"].sample_size == 40
    assert result.cross_validated["referable.specificity"].value > 0.6
    assert (result.before["referable.specificity"].value < 0.2) == is_refitted
    sensitivities = [row["referable.sensitivity"].value for row in result.by_threshold.values()]
    assert sensitivities == sorted(sensitivities, reverse=True)


def test_probability_does_not_depend_on_threshold():
    lesions = [make_lesion("hemorrhages", 300, y, 0.99) for y in (300, 400, 500)]
    calibration = replace(CALIBRATION, intercept=-6.0, sure_counts={"hemorrhages": 2.5})
    screenings = [
        make_analysis(
            *lesions,
            provenance=replace(
                PROVENANCE, calibration=replace(calibration, referable_threshold=threshold)
            ),
        ).screening
        for threshold in (0.2051, 0.9)
    ]
    assert all(screening.referable for screening in screenings)
    assert screenings[0].referable_probability == screenings[1].referable_probability < 0.2051


@pytest.fixture
def model_directory(tmp_path):
    directory = tmp_path / "model"
    directory.mkdir()
    shutil.copyfile(BUNDLED_MODELS_DIRECTORY / "net/model.json", directory / "model.json")
    (directory / "card.md").write_text("# Model card\n\nTrained on stubs.\n")
    write_calibration(directory, CALIBRATION, {})
    return directory


@pytest.fixture
def clinic(tmp_path, monkeypatch):
    """Twelve patients. Six are referable, and one of those shows nothing."""
    install_stub_pipeline(monkeypatch)
    analyze_stub = pipeline.analyze
    monkeypatch.setattr(
        pipeline,
        "analyze",
        lambda *args, **kwargs: replace(analyze_stub(*args, **kwargs), quality=SHARP),
    )
    lines = []
    for index in range(12):
        for side in "LR":
            name = f"person{index}_{side}.png"
            write_stub_image(tmp_path / "clinic/images" / name, ("healthy", "referable")[index < 5])
            lines.append(f"{name},person{index},{2 * (index < 6)}")
    write_manifest(tmp_path / "clinic/labels.csv", *lines, header="image,patient,grade")
    return tmp_path / "clinic"


def test_command_calibrates_from_stored_results(clinic, model_directory, tmp_path, monkeypatch):
    results, output = tmp_path / "results", tmp_path / "calibrated"
    run_stub(clinic / "images", results, {"model": model_directory}, pattern=PATTERN)
    (results / "images/person11_L.png/result.json").write_text("{")
    shutil.rmtree(clinic / "images")
    monkeypatch.delattr(pipeline, "analyze")
    arguments = ["calibrate", results, "--labels", clinic / "labels.csv", "-o", output]
    arguments += ["--sensitivity", 0.95, "--level", "patient"]
    for extra_arguments in ([], ["--model", output]):
        result = CliRunner().invoke(
            app, list(map(str, [*arguments, *extra_arguments])), catch_exceptions=False
        )
    assert "target was not reached" in result.output
    record = json.loads((output / "screening.json").read_text())["fitted_on"]
    assert (record["level"], record["sensitivity"]) == ("patient", 0.95)
    for key in ("before", "achieved", "cross_validated"):
        values = [record[key][name]["value"] for name in ("sensitivity", "specificity", "cleared")]
        assert values == pytest.approx([5 / 6, 5 / 6, 6 / 12], abs=1e-4)
    card = (output / "card.md").read_text("utf-8")
    assert (card.count("## Operating point"), card.count("Trained on stubs")) == (1, 1)
    assert "83.3 %" in card
    assert "person" not in card + json.dumps(record)
    assert read_calibration(model_directory) == CALIBRATION


def test_results_of_other_networks_and_test_split_are_refused(clinic, model_directory, tmp_path):
    run_stub(clinic / "images", tmp_path / "results")
    arguments = [tmp_path / "results"], tmp_path / "calibrated"
    with pytest.raises(InputError, match="not analysed with the networks"):
        calibrate(*arguments, labels=clinic / "labels.csv", model=model_directory)
    table = write_manifest(tmp_path / "t.csv", "person0_L,2,test", header="image,grade,split")
    with pytest.raises(InputError, match="no row has the split train or validation"):
        calibrate(*arguments, labels=table)
    with pytest.raises(InputError, match=r"must be in \(0, 1\].*got 95"):
        calibrate(*arguments, labels=table, sensitivity=95)
    assert not (tmp_path / "calibrated").exists()


def test_unreadable_image_does_not_stop_calibration(clinic, model_directory, tmp_path, monkeypatch):
    analyze_stub = pipeline.analyze

    def analyze_file(path, **options):
        return analyze_stub(pipeline.read_photograph(path), **options)

    monkeypatch.setattr(pipeline, "analyze", analyze_file)
    (clinic / "images/person0_L.png").write_text("not an image")
    result = calibrate([clinic], tmp_path / "calibrated", model=model_directory)
    assert result.image_counts == {"clinic": 23}
    assert read_calibration(tmp_path / "calibrated") == result.calibration


def test_users_file_in_output_directory_is_preserved(clinic, model_directory, tmp_path):
    (tmp_path / "card.md").write_text("mine")
    with pytest.raises(InputError, match=r"card\.md: it exists"):
        calibrate([clinic], tmp_path, model=model_directory)


@pytest.mark.parametrize("inherited", [CALIBRATION, None])
def test_fine_tuned_model_with_few_grades_keeps_starting_calibration(model_directory, inherited):
    (model_directory / "screening.json").unlink()
    samples = [Sample(Path(), "clinic", grade=grade) for grade in (0, 0, 2, 0, 3, 4, 2)]
    data = TrainingData(samples[3:], samples[:3])
    message = calibrate_trained_model("net", model_directory, data, inherited)
    assert read_calibration(model_directory) == inherited
    assert "validation photographs, got 1 and 2" in message
    assert "training split has 3 and 1" in message
    assert ("refers no one" in message) == (inherited is None)
