"""Large cohorts that are made of a few stored results, and how timings grow with their size."""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from harness import BenchmarkContext, Timing, measure_command

from funduscope.batch.tables import write_tables
from funduscope.cohort import Cohort
from funduscope.storage.result_directory import get_directory_stamp, get_file_stamp

EYES = ("right", "right", "left", "left")  # of each patient's photographs
PATTERN = r"(?P<patient>\d+)_(?P<eye>left|right)"  # matches the names of `get_image_name`


def get_cohort_sizes(context: BenchmarkContext) -> tuple[int, int]:
    """Return the usual image count, and ten times that."""
    return (10_000, 100_000) if context.is_full else (1_000, 10_000)


def get_patient_id(index: int) -> str:
    return f"{index // len(EYES):06}"


def get_image_name(index: int) -> str:
    return f"{index // 1000:03}/{get_patient_id(index)}_{EYES[index % len(EYES)]}{index % 2}.jpg"


def analyze_templates(context: BenchmarkContext, paths: Sequence[Path]) -> Cohort:
    templates = Cohort(context.scratch_directory.resolve() / "templates")
    measure_command("analyze", *paths, "-o", templates.output_directory)
    return templates


def get_input_directory(cohort: Cohort) -> Path:
    return cohort.output_directory.with_name(f"{cohort.output_directory.name}-inputs")


def link_result(cohort: Cohort, image: str, result_directory: Path) -> Path:
    """Give `image` a link to `result_directory` and an empty source file, and return the latter."""
    path, directory = get_input_directory(cohort) / image, cohort.get_result_directory(image)
    for parent in (path.parent, directory.parent):
        parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    directory.symlink_to(result_directory)
    return path


def detach_result(cohort: Cohort, image: str) -> Path:
    """Replace the link of `image` with a copy, which can have its own review."""
    directory = cohort.get_result_directory(image)
    result_directory = directory.resolve()
    directory.unlink()
    return shutil.copytree(result_directory, directory)


def replicate_results(
    templates: Cohort,
    directory: Path,
    image_count: int,
    *,
    is_grouped: bool = True,
    visits: Sequence[str | None] = (None,),
) -> Cohort:
    """Create a finished cohort in `directory`, whose images cycle through those of `templates`.

    A patient's images cycle through `visits`. Probabilities are jittered, to be all distinct.
    """
    cohort, rng = Cohort(directory.resolve()), np.random.default_rng(0)
    cohort.output_directory.mkdir()
    with templates.open_database() as database:
        stored_rows = list(database.iter_rows())
    with cohort.open_database() as database, database.write_transaction():
        for index in range(image_count):
            record, row = stored_rows[index % len(stored_rows)]
            image, eye = get_image_name(index), EYES[index % len(EYES)]
            path = link_result(cohort, image, templates.get_result_directory(record.image))
            fields = dict.fromkeys(("content_hash", "pixel_hash", "result_hash"), f"{index:064}")
            fields["file_stamp"] = get_file_stamp(path)
            fields["directory_stamp"] = get_directory_stamp(cohort.get_result_directory(image))
            if is_grouped:
                visit = visits[index % len(visits)]
                fields |= {"patient": get_patient_id(index), "visit": visit, "listed_eye": eye}
            database.insert_record(replace(record, image=image, path=str(path), **fields))
            probability = row["referable_probability"]
            probability = probability and round(probability * rng.uniform(0.9, 1), 6)
            database.put_row(
                row | {"image": image, "eye": eye, "referable_probability": probability}
            )
    write_tables(cohort)
    return cohort


def relate_sizes(
    sizes: tuple[int, int], unit: str, small: Iterable[Timing], large: Iterable[Timing]
) -> Iterator[Timing]:
    """Label the timings of two `sizes`, and make the smaller size the baseline of the larger.

    That baseline is scaled by the ratio of the sizes, unless the timing `is_constant`. So a
    speed-up of 1 or more means that the time grows no faster than the job.
    """
    for first, second in zip(list(small), list(large), strict=True):
        yield replace(first, label=f"{first.label}; {sizes[0]:,} {unit}")
        label = f"{second.label}; {sizes[1]:,} {unit}"
        if second.baseline:
            yield replace(second, label=label)
        factor = 1 if second.is_constant else sizes[1] // sizes[0]
        baseline = f"{sizes[0]:,} {unit}" + (f" × {factor}" if factor > 1 else "")
        yield replace(
            second, label=label, baseline=baseline, baseline_seconds=factor * first.seconds
        )
