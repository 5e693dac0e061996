"""The audit of stored results, on a stub pipeline."""

import json
import shutil

import pytest
from batch_helpers import read_csv_rows
from cohort_helpers import (
    PATTERN,
    install_stub_pipeline,
    run_stub,
    save_grade,
    write_manifest,
    write_stub_image,
)
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from funduscope import InputError, evaluate, open_cohort, pipeline
from funduscope.cli import app

# Patient -> (automatic result, graders' grade) of the left and of the right eye.
PATIENTS = {
    "hit": (("referable", 3), ("healthy", 0)),
    "miss": (("healthy", 0), ("healthy", 2)),
    "false": (("healthy", 0), ("referable", 1)),
    "clear": (("healthy", 0), ("healthy", 0)),
    "mild": (("healthy", 1), ("healthy", 0)),
    "retake": (("ungradable", 0), ("healthy", 0)),
}
EYES = [
    (patient, side, kind, grade)
    for patient, eyes in PATIENTS.items()
    for side, (kind, grade) in zip("LR", eyes, strict=True)
]
GRADE_NAMES = ("None", "1 - Mild", "Moderate NPDR", "3 (severe)")
EXPECTED_PATIENT_COUNTS = {
    "referable": {"referred": 1, "cleared": 1},
    "not_referable": {"referred": 1, "cleared": 2, "ungradable": 1},
}


@pytest.fixture(scope="module")
def cohorts(tmp_path_factory):
    """The same images analysed with and without patients."""
    root = tmp_path_factory.mktemp("audit")
    for patient, side, kind, _ in EYES:
        write_stub_image(root / "images" / f"{patient}_{side}.png", kind)
    with pytest.MonkeyPatch.context() as monkeypatch:
        install_stub_pipeline(monkeypatch)
        run_stub(root / "images", root / "grouped", pattern=PATTERN)
        run_stub(root / "images", root / "ungrouped")
    return root


@pytest.fixture(autouse=True)
def stub_pipeline(monkeypatch):
    install_stub_pipeline(monkeypatch)


@pytest.fixture
def write_table(tmp_path):
    return lambda header, lines: write_manifest(tmp_path / "grades.csv", *lines, header=header)


@pytest.fixture
def table(write_table):
    return write_table("image,grade", (f"{name}_{side},{grade}" for name, side, _, grade in EYES))


def get_counts(audit, level="patient"):
    return {
        label: {outcome: count for outcome, count in counts.items() if count}
        for label, counts in audit["levels"][level]["counts"].items()
        if any(counts.values())
    }


def get_values(audit, level):
    return {name: metric["value"] for name, metric in audit["levels"][level]["figures"].items()}


def test_metrics_by_level_without_analysing(cohorts, table, monkeypatch):
    monkeypatch.delattr(pipeline, "analyze")
    audit = evaluate(cohorts / "grouped", table)
    assert get_counts(audit) == EXPECTED_PATIENT_COUNTS
    expected = {
        "referable.sensitivity": 1 / 2,
        "referable.specificity": 2 / 4,
        "referable.ppv": 1 / 3,
        "referable.npv": 2 / 3,
        "referable.auc": 3.5 / 6,
        "referable.auc_with_ungradable": 3.5 / 8,
        "gradable_only.specificity": 2 / 3,
        "workload.cleared": 3 / 6,
        "workload.retake_rate": 1 / 6,
        "grade_2.cleared": 1,
    }
    values = get_values(audit, "patient")
    assert {name: values[name] for name in expected} == pytest.approx(expected, abs=1e-6)
    for level in ("photograph", "eye"):
        assert get_values(audit, level)["referable.specificity"] == 0.8
    assert get_values(audit, "photograph")["healthy.lesions_per_photograph"] == 0
    assert json.loads(json.dumps(audit)) == audit


def test_patient_outcomes_match_patients_csv_with_missing_image(tmp_path, write_table):
    for name in ("a_L", "a_R", "b_L", "b_R"):
        write_stub_image(tmp_path / f"in/{name}.png")
    lines = [f"in/{name}.png,{name[0]},{name[2]}" for name in ("a_L", "a_R", "b_L", "b_R", "b_R2")]
    run_stub(tmp_path / "in", tmp_path / "out", manifest=write_manifest(tmp_path / "m.csv", *lines))
    results = [row["result"] for row in read_csv_rows(tmp_path / "out", "patients.csv")]
    audit = evaluate(tmp_path / "out", write_table("patient,grade", ["a,0", "b.0,0"]))
    assert results == ["clear", "incomplete"]
    assert get_counts(audit) == {"not_referable": {"cleared": 1, "ungradable": 1}}
    assert len(audit["unread_photographs"]) == 1


def list_deepdrid_lines():
    for patient, side, _, grade in EYES:
        grades = f"{grade}," if side == "L" else f",{grade}"
        yield f"{patient},{patient}_{side},\\training\\{patient}\\{patient}_{side}.png,1,{grades}"


@pytest.mark.parametrize("cohort", ["grouped", "ungrouped"])
@pytest.mark.parametrize(
    "columns",
    [
        {},
        {"image": "image_id"},
        {"grade": ["left_eye_DR_Level", "right_eye_DR_Level"], "patient": "patient_id"},
        {"grade_left": "left_eye_DR_Level", "right_grade": "right_eye_DR_Level"},
    ],
)
def test_deepdrid_layout(cohorts, write_table, cohort, columns):
    header = "patient_id,image_id,image_path,Overall quality,left_eye_DR_Level,right_eye_DR_Level"
    audit = evaluate(cohorts / cohort, write_table(header, list_deepdrid_lines()), columns=columns)
    assert get_counts(audit) == EXPECTED_PATIENT_COUNTS
    assert get_values(audit, "photograph")["good_quality.agreement"] == pytest.approx(11 / 12, 1e-5)


@pytest.mark.parametrize(
    ("header", "lines"),
    [
        ("Patient ID;Eye;DR level", [f"{name};{side};{grade}" for name, side, _, grade in EYES]),
        (
            "patient,left_grade,right_grade",
            [f"{name},{left[1]},{right[1]}" for name, (left, right) in PATIENTS.items()],
        ),
        (
            "image,left_grade,right_grade",
            [f"{n}_{side},{PATIENTS[n][0][1]},{PATIENTS[n][1][1]}" for n, side, _, _ in EYES],
        ),
        (
            "file,grade",
            [f"C:\\x\\{name}_{side}.PNG,{GRADE_NAMES[grade]}" for name, side, _, grade in EYES],
        ),
    ],
)
def test_table_layouts_give_identical_counts(cohorts, table, write_table, header, lines):
    expected = evaluate(cohorts / "grouped", table)
    audit = evaluate(cohorts / "grouped", write_table(header, lines))
    for level in ("photograph", "eye", "patient"):
        assert get_counts(audit, level) == get_counts(expected, level)


@settings(max_examples=5, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.permutations(list(list_deepdrid_lines())))
def test_row_order_does_not_change_metrics(cohorts, write_table, lines):
    header = "patient,id,image,good_quality,left_grade,right_grade"
    audit = evaluate(cohorts / "ungrouped", write_table(header, lines))
    expected = evaluate(cohorts / "ungrouped", write_table(header, sorted(lines)))
    assert audit["levels"] == expected["levels"]


def test_ungraded_eye_does_not_make_patient_negative(cohorts, write_table):
    lines = ["hit,3,U", "clear,0,ungradable", "mild,1,", "miss,0,2"]
    audit = evaluate(cohorts / "grouped", write_table("patient,left_grade,right_grade", lines))
    assert get_counts(audit) == {
        "referable": {"referred": 1, "cleared": 1},
        "ungraded": {"cleared": 2},
    }
    kinds = {(row["kind"], row["patient"]) for row in audit["disagreements"]}
    assert ("cleared_ungradable", "clear") in kinds


def test_reviews_are_not_applied(cohorts, table, tmp_path):
    directory = shutil.copytree(cohorts / "grouped", tmp_path / "out")
    save_grade(directory, "miss_R.png", 2)
    assert open_cohort(directory).get_row("miss_R.png")["referable"]
    assert get_counts(evaluate(directory, table)) == EXPECTED_PATIENT_COUNTS


def test_equal_file_names_never_take_another_patients_label(tmp_path, write_table):
    write_stub_image(tmp_path / "in/a/OD.png", "referable")
    write_stub_image(tmp_path / "in/b/OS.png")
    write_stub_image(tmp_path / "in/c/OS.png")
    run_stub(tmp_path / "in", tmp_path / "out")
    table = write_table("image,grade", ["x/a/OD.png,2", "x/b/OD.png,0", "x/d/OS.png,4"])
    audit = evaluate(tmp_path / "out", table)
    assert get_counts(audit, "photograph") == {"referable": {"referred": 1}}
    assert audit["labels"]["unmatched_rows"] == ["x/b/OD.png", "x/d/OS.png"]
    assert audit["labels"]["unlabelled_photographs"] == ["b/OS.png", "c/OS.png"]
    with pytest.raises(InputError, match=r"line 2: 'OS\.png' may be"):
        evaluate(tmp_path / "out", write_table("image,grade", ["OS.png,0"]))


def test_visits_are_separate_units(tmp_path, write_table):
    for visit, kind in (("2025", "healthy"), ("2026", "referable")):
        for side in "LR":
            write_stub_image(tmp_path / f"in/{visit}/a_{side}.png", kind)
    run_stub(tmp_path / "in", tmp_path / "out", pattern=rf"(?P<visit>\d{{4}})/{PATTERN}")
    table = write_table("patient,visit,grade", ["a,2025,0", "a,2026,3"])
    audit = evaluate(tmp_path / "out", table)
    assert get_counts(audit) == {"referable": {"referred": 1}, "not_referable": {"cleared": 1}}
    with pytest.raises(InputError, match="has 2 visits"):
        evaluate(tmp_path / "out", write_table("patient,grade", ["a,3"]))


@pytest.mark.parametrize(
    ("header", "lines", "columns", "message"),
    [
        ("image,grade", ["hit_L,"], {}, "no row has a grade"),
        ("image,verdict", ["hit_L,2"], {}, "columns with values are: image, verdict"),
        ("image,grade", ["hit_L,U", "other,2"], {}, "none of the rows that match"),
        ("image,grade", ["other,2"], {}, "no row matches"),
        ("image,grade", ["hit_L,5"], {}, "line 2: grade is '5'"),
        ("image,grade", ["hit_L,2", "hit_L.png,3"], {}, "line 3: grade is 3 here, but 2"),
        ("image,grade", ["hit_L,2", "miss_L,None"], {}, "line 3: grade is 'None'"),
        ("image,grade", ["hit_L,1 - none"], {}, "line 2: grade is '1 - none'"),
        ("photo,grade", ["hit_L,2"], {}, "--column image=HEADING"),
        ("image,grade", ["hit_L,2"], {"grade": "final"}, "no column 'final'"),
        ("image,grade", ["hit_L,2"], {"level": "grade"}, "NAME must be one of"),
        ("image,a,b", ["hit_L,2,0"], {"grade": ["a", "b"]}, "left_grade=HEADING"),
        ("patient,grade", ["7.56123E+14,2"], {}, "formatted as text"),
    ],
)
def test_invalid_table_names_the_cause(cohorts, write_table, header, lines, columns, message):
    with pytest.raises(InputError, match=message):
        evaluate(cohorts / "grouped", write_table(header, lines), columns=columns)


def test_data_without_grades_is_refused(cohorts):
    with pytest.raises(InputError, match="--labels"):
        evaluate(cohorts / "grouped")
    with pytest.raises(InputError, match="None of the 12 selected photographs has a grade"):
        evaluate(cohorts)


def test_command_writes_page_and_disagreements(cohorts, write_table, tmp_path):
    lines = (f"{name}_{side},<b>{name},{grade}" for name, side, _, grade in EYES)
    arguments = ["evaluate", cohorts / "ungrouped", "--labels", write_table("Foto,Nr,Grad", lines)]
    arguments += ["--column=image=Foto", "--column=patient=Nr", "--column=grade=Grad"]
    arguments = [*map(str, arguments), "-o", str(tmp_path / "audit")]
    for _ in range(2):  # the second run replaces its own files
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0
    assert "sensitivity of 50.0 % (9.5–90.5) by patient, 50.0 %" in result.output
    first_row = read_csv_rows(tmp_path / "audit", "disagreements.csv")[0]
    assert [first_row[key] for key in ("level", "kind", "patient")] == [
        "patient",
        "missed_referral",
        "<b>miss",
    ]
    page = (tmp_path / "audit/evaluation.html").read_text("utf-8")
    assert "<b>" not in page
    assert page.count("data:image/jpeg") >= 4

    (tmp_path / "audit/disagreements.csv").write_text("my notes")
    with pytest.raises(InputError, match="not as Funduscope wrote it"):
        CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert (tmp_path / "audit/disagreements.csv").read_text() == "my notes"
