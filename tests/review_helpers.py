"""Helpers for the tests of corrections and the review server."""

from dataclasses import replace

import cv2
import numpy as np
from factories import PROVENANCE, make_findings, make_lesion
from PIL import Image

from funduscope.clinical.assessment import assess_findings
from funduscope.core.analysis import Quality
from funduscope.core.review import Edit, Review
from funduscope.core.verdict import Verdict
from funduscope.corrections.grading import sign_review
from funduscope.io.photograph import read_photograph
from funduscope.storage import results
from funduscope.storage.reviews import read_history, write_history

MICROANEURYSM = make_lesion("microaneurysms", 400, 300, 0.99)
HEMORRHAGE = make_lesion("hemorrhages", 600, 700, 0.98, side=21)
FAINT_EXUDATE = make_lesion("hard_exudates", 520, 520, 0.55, side=9)
MISSED_HEMORRHAGE_CENTRE = (560, 420)  # where `write_fundus_image` paints a hemorrhage of radius 9
GRADABLE = Quality(True)


def is_always_visible(lesion):
    return True


def make_verdict_edit(*arguments, **fields):
    """Return an edit that sets `Verdict(*arguments, **fields)`."""
    return Edit("Grade", review_changes={"verdict": Verdict(*arguments, **fields)})


def make_signature(models):
    return sign_review(Review("", ""), models)


def write_fundus_image(path, retina, **options):
    """Write a 1000 × 1000 image, the size of the factories' `FRAME`."""
    rgb = cv2.resize(retina, (1000, 1000), interpolation=cv2.INTER_AREA)
    alpha = cv2.circle(np.zeros((1000, 1000), np.float32), MISSED_HEMORRHAGE_CENTRE, 9, 1.0, -1)
    rgb = rgb * (1 - cv2.GaussianBlur(alpha, (0, 0), 1)[..., None] * (0.2, 0.5, 0.5))
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(rgb.astype(np.uint8)).save(path, **options)
    return path


def make_analysis(*lesions, quality=GRADABLE, provenance=PROVENANCE, **options):
    return assess_findings(make_findings(*lesions, **options), quality, provenance, None)


def store_result(directory, source, *lesions, **options):
    """Save a synthetic result for the image `source` in `directory`."""
    content_hash = read_photograph(source).content_hash
    provenance = replace(PROVENANCE, path=source, content_hash=content_hash)
    results.save_result(make_analysis(*lesions, provenance=provenance, **options), directory, ())
    return directory


def record_edits(directory, *edits):
    for edit in edits:
        history = read_history(directory, results.load(directory).provenance.content_hash)
        write_history(directory, history.append(edit, "grader"))
