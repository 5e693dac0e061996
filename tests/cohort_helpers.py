"""A stub pipeline, and tiny images whose first pixel selects its result."""

import itertools
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np
from batch_helpers import read_csv_rows, run_inline
from dicom_helpers import make_dataset, save_dataset
from factories import LEFT_EYE, PROVENANCE, RIGHT_EYE, make_lesion
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from review_helpers import make_analysis, record_edits

from funduscope import pipeline
from funduscope.batch.editing import refresh_row
from funduscope.batch.grouping import GroupingOptions
from funduscope.cohort import Cohort
from funduscope.core.analysis import Quality
from funduscope.core.review import Edit
from funduscope.corrections import Verdict

KINDS = ("healthy", "referable", "ungradable")
SIDES = ("left", "right")
PATTERN = r"(?P<patient>[^/_]+)_(?P<eye>[LR])"

_seeds = itertools.count()


def install_stub_pipeline(monkeypatch):
    """Replace the networks. Decoding, storage, reviews and screening stay real."""
    monkeypatch.setattr(pipeline, "load_model", _load_stub_model)
    monkeypatch.setattr(pipeline, "analyze", _analyze_stub)


def make_pixels(kind="healthy", side="left"):
    """Return an image that differs from every other one."""
    rgb = np.random.default_rng(next(_seeds)).integers(1, 256, (32, 32, 3), np.uint8)
    rgb[0, 0, :2] = KINDS.index(kind), SIDES.index(side)
    return rgb


def write_stub_image(path, kind="healthy", side=None):
    """By default the image shows the right eye if its name contains `_R`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    side = side or ("right" if "_R" in path.name else "left")
    Image.fromarray(make_pixels(kind, side)).save(path, "PNG")
    return path


def write_stub_dicom(path, side, kind="healthy", **attributes):
    path.parent.mkdir(parents=True, exist_ok=True)
    attributes.setdefault("ImageLaterality", side[0].upper())
    return save_dataset(make_dataset(make_pixels(kind, side), **attributes), path)


def edit_metadata(path):
    metadata = PngInfo()
    metadata.add_text("Comment", str(next(_seeds)))
    with Image.open(path) as image:
        image.copy().save(path, "PNG", pnginfo=metadata)


def write_manifest(path, *lines, header="image,patient,eye"):
    path.write_text("\n".join([header, *lines]) + "\n", encoding="utf-8")
    return path


def run_stub(paths, output_directory, settings=None, **grouping):
    settings = {"parts": frozenset(["result"]), **(settings or {})}
    paths = paths if isinstance(paths, list) else [paths]
    return run_inline(paths, output_directory, GroupingOptions(**grouping), **settings)


def save_grade(output_directory, image, grade, refresh=True):
    cohort = Cohort(output_directory)
    edit = Edit("grade", review_changes={"verdict": Verdict(grade=grade)})
    record_edits(cohort.get_result_directory(image), edit)
    if refresh:
        refresh_row(cohort, image)


def read_results(output_directory):
    """Return each visit's result from patients.csv, by patient or by "patient/visit"."""
    return {
        "/".join(filter(None, (row["patient"], row["visit"]))): row["result"]
        for row in read_csv_rows(output_directory, "patients.csv")
    }


def _load_stub_model(method, model=None, device="cpu"):
    return SimpleNamespace(provenance=replace(PROVENANCE, method=method, models={method: "stub"}))


def _analyze_stub(photograph, *, method, pixel_size_mm=None, **options):
    kind_index, side_index = photograph.rgb[0, 0, :2]
    analysis = _make_template(KINDS[kind_index], SIDES[side_index], photograph.eye, pixel_size_mm)
    provenance = replace(
        _load_stub_model(method).provenance,
        path=photograph.path,
        content_hash=photograph.content_hash,
        stated_eye=photograph.eye,
        pixel_size_mm=pixel_size_mm,
        scale_source="user" if pixel_size_mm else None,
    )
    return replace(analysis, provenance=provenance, load_preview=lambda: photograph.rgb)


@cache
def _make_template(kind, side, stated_eye, pixel_size_mm):
    lesion_count = 6 if kind == "referable" else 0
    return make_analysis(
        *(
            make_lesion("hemorrhages", 300 + 50 * index, 300, side=15)
            for index in range(lesion_count)
        ),
        landmarks=LEFT_EYE if side == "left" else RIGHT_EYE,
        quality=Quality(kind != "ungradable", "blurred" if kind == "ungradable" else None),
        provenance=replace(PROVENANCE, stated_eye=stated_eye, pixel_size_mm=pixel_size_mm),
    )
