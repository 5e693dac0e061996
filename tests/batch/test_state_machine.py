"""Random histories of a cohort, checked against a model of what its user has stated."""

import shutil
import tempfile
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar
from unittest.mock import patch

from batch_helpers import InlineExecutor
from cohort_helpers import (
    KINDS,
    SIDES,
    edit_metadata,
    run_stub,
    save_grade,
    write_manifest,
    write_stub_image,
)
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from funduscope.batch import planning
from funduscope.batch.uploads import UploadAnalyzer
from funduscope.cohort import Cohort
from funduscope.corrections import read_review
from funduscope.storage.results import read_result_header

PATIENTS = st.sampled_from("AB")
FILE_NAMES = st.sampled_from(["1.png", "2.png", "day/1.png", "day/2.png"])  # few, so they recur
INDICES = st.integers(0, 99)


@dataclass(eq=False)
class ImageModel:
    patient: str
    side: str
    kind: str  # one of `KINDS`, or "broken"
    path: Path
    image: str | None = None  # its name in the cohort, once a run has seen it
    is_stated: bool = False  # a manifest or an upload has named its patient
    has_result: bool = False
    grade: int | None = None

    @property
    def is_referable(self):
        return self.kind == "referable" if self.grade is None else self.grade >= 2


class CohortMachine(RuleBasedStateMachine):
    result_counts: ClassVar = (
        Counter()
    )  # over all examples, to show that the invariants are not vacuous

    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp()).resolve()
        self.inbox, self.cohort = self.root / "in", Cohort(self.root / "out")
        self.images, self.gaps = [], {}  # gaps: name -> patient

    def teardown(self):
        shutil.rmtree(self.root)

    @initialize()
    def start_with_two_clear_patients(self):
        for patient in "AB":
            for side in SIDES:
                self.add_file(patient, side, "healthy", f"{patient}{side}.png")
        self.run(has_manifest=True, method="net", file_index=None, kill_after=None)

    @rule(
        patient=PATIENTS,
        side=st.sampled_from(SIDES),
        kind=st.sampled_from([*KINDS, "broken"]),
        name=FILE_NAMES,
    )
    def add_file(self, patient, side, kind, name):
        """A file of the same name is archived first, unless the two are indistinguishable."""
        path = self.inbox / name
        previous = [model for model in self.images if model.path == path]
        if any(
            model.kind == "broken" or (model.image and not model.has_result) for model in previous
        ):
            return  # it would count as a repair
        for model in previous:
            self.move(model, self.root / "archive" / f"{id(model)}.png")
        write_stub_image(path, kind if kind in KINDS else "healthy", side)
        if kind == "broken":
            path.write_bytes(path.read_bytes()[:200])
        self.images.append(ImageModel(patient, side, kind, path))

    @rule(index=INDICES, name=FILE_NAMES)
    def rename_or_restore_file(self, index, name):
        model = self.select(index, lambda model: model.has_result and not self.is_upload(model))
        if model and not (self.inbox / name).exists():
            self.move(model, self.inbox / name)

    @rule(index=INDICES)
    def archive_file(self, index):
        if len(self.get_inputs()) > 1 and (model := self.select(index, self.is_input)).has_result:
            self.move(model, self.root / "archive" / f"{id(model)}.png")

    @rule(index=INDICES)
    def edit_file_metadata(self, index):
        if model := self.select(index, lambda model: model.has_result and self.is_input(model)):
            edit_metadata(model.path)

    @rule(patient=PATIENTS)
    def list_missing_image(self, patient):
        name = f"missing{len(self.gaps)}.png"
        self.gaps[name] = patient
        self.run(True, "net", None, None, [f"{name},{patient},L"])

    @rule(
        has_manifest=st.booleans(),
        method=st.sampled_from(["net", "net", "ers"]),
        file_index=st.none() | INDICES,
        kill_after=st.none() | st.integers(0, 2),
    )
    def run(self, has_manifest, method, file_index, kill_after, extra_lines=()):
        inputs, path = self.get_inputs(), self.inbox
        if file_index is not None:
            inputs = [self.select(file_index, self.is_input)]
            path = inputs[0].path
        lines = [f"{model.path},{model.patient},{model.side}" for model in inputs]
        manifest = write_manifest(self.root / "manifest.csv", *lines, *extra_lines)
        commit_outcome, commits = planning._commit_outcome, []

        def commit_or_kill(*arguments):
            if len(commits) == kill_after:
                raise KeyboardInterrupt
            commits.append(arguments)
            return commit_outcome(*arguments)

        with patch.object(planning, "_commit_outcome", commit_or_kill), suppress(KeyboardInterrupt):
            output_directory = self.cohort.output_directory
            run_stub(
                path,
                output_directory,
                {"method": method},
                manifest=manifest if has_manifest else None,
            )
        with self.cohort.open_database() as database:
            for model in inputs:
                (record,) = [
                    r for r in database.find_records("path", str(model.path)) if r.is_present
                ]
                assert model.image in (None, record.image)
                model.image = record.image
                model.is_stated |= has_manifest
                model.has_result |= record.has_result

    @rule(
        patient=PATIENTS,
        side=st.sampled_from(SIDES),
        kind=st.sampled_from(KINDS),
        is_stated=st.booleans(),
    )
    def upload(self, patient, side, kind, is_stated):
        path = self.cohort.output_directory / "uploads" / f"{len(self.images)}.png"
        analyzer = UploadAnalyzer(self.cohort, InlineExecutor)
        assignment = (patient, None, side) if is_stated else ()
        image = analyzer.analyze_file(write_stub_image(path, kind, side), *assignment)["image"]
        self.images.append(ImageModel(patient, side, kind, path, image, is_stated, has_result=True))

    @rule(index=INDICES, grade=st.sampled_from([0, 4]))
    def review(self, index, grade):
        model = self.select(index, lambda model: model.has_result and model.kind != "ungradable")
        save_grade(self.cohort.output_directory, model.image, grade)
        model.grade = grade

    @rule()
    def move_output_directory(self):
        directory = self.cohort.output_directory
        self.cohort = Cohort(directory.rename(directory.with_name(f"{directory.name}x")))

    @invariant()
    def check_no_result_or_review_is_lost(self):
        for model in filter(lambda model: model.has_result, self.images):
            row, directory = (
                self.cohort.get_row(model.image),
                self.cohort.get_result_directory(model.image),
            )
            assert read_result_header(directory).content_hash
            assert bool(row["referable"]) == model.is_referable
            review = read_review(directory)
            assert (review and review.verdict.grade) == model.grade

    @invariant()
    def check_no_image_changes_patient(self):
        for model in filter(lambda model: model.image, self.images):
            row = self.cohort.get_row(model.image, include_pending=True)
            assert row["patient"] == (model.patient if model.is_stated else None)

    @invariant()
    def check_nobody_is_wrongly_clear(self):
        blocked_patients = set(self.gaps.values()) | {
            model.patient
            for model in self.images
            if model.image and (model.is_referable or not model.has_result)
        }
        for row in self.cohort.patients:
            self.result_counts[row["result"]] += 1
            assert row["result"] != "clear" or row["patient"] not in blocked_patients

    def select(self, index, predicate):
        models = list(filter(predicate, self.images))
        return models[index % len(models)] if models else None

    def get_inputs(self):
        return list(filter(self.is_input, self.images))

    def is_input(self, model):
        return model.path.is_relative_to(self.inbox)

    def is_upload(self, model):
        return model.path.parent.name == "uploads"

    def move(self, model, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        model.path = model.path.rename(path)


def test_random_history_loses_nothing_and_never_clears_wrongly(stub_pipeline, request):
    example_count = 300 if request.config.getoption("--thorough") else 10
    run_state_machine_as_test(
        CohortMachine, settings=settings(max_examples=example_count, stateful_step_count=25)
    )
    assert CohortMachine.result_counts.keys() == {"refer", "incomplete", "clear"}
