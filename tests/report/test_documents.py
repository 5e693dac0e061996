import os
import tempfile
from dataclasses import replace

import pytest
from factories import LEFT_EYE, PROVENANCE, make_findings, make_lesion
from PIL import Image
from report_helpers import read_pdf_text

from funduscope.clinical.assessment import assess_findings
from funduscope.core.analysis import Quality
from funduscope.core.findings import Landmarks
from funduscope.core.layers import LESION_KINDS
from funduscope.core.notice import RESEARCH_NOTICE
from funduscope.corrections import Review, Verdict, apply_review
from funduscope.io.photograph import read_photograph
from funduscope.report.documents import render_document
from funduscope.report.image_report import build_image_report

LESIONS = [
    make_lesion(kind, 300 + 40 * column, 300 + 99 * row)
    for row, kind in enumerate(LESION_KINDS)
    for column in range(5)
]


@pytest.fixture(scope="module")
def make_analysis(retina, tmp_path_factory):
    path = tmp_path_factory.mktemp("source") / "eye.bmp"
    Image.fromarray(retina).resize((1000, 1000)).save(path)
    photograph = read_photograph(path)
    source = {"path": path, "content_hash": photograph.content_hash, "models": {"net": "ab" * 32}}

    def build_analysis(*lesions, reason=None, provenance=None, **kwargs):
        image_provenance = replace(PROVENANCE, **source | (provenance or {}))
        quality = Quality(reason is None, reason)
        return assess_findings(
            make_findings(*lesions, **kwargs), quality, image_provenance, lambda: photograph.rgb
        )

    return build_analysis


def render_page(analysis, review=None, image_name="eye.jpg"):
    content = build_image_report(image_name, apply_review(analysis, review), review)
    return render_document(content, "html").decode()


def extract_pdf_text(content):
    return read_pdf_text(render_document(content, "pdf"))


def test_html_and_pdf_contain_result_evidence_models_and_notice(make_analysis):
    content = build_image_report("eye.jpg", make_analysis(*LESIONS), None)
    for text in (render_document(content, "html").decode(), extract_pdf_text(content)):
        for expected in (
            "Referable",
            "5 hemorrhages",
            "at least 2",
            "ababababab",
            "ETDRS",
            RESEARCH_NOTICE,
        ):
            assert expected in text


def test_full_report_with_long_name_and_note_fits_one_page(make_analysis):
    review = Review("A. Grader", "2027-01-02T10:00:00Z", note="Check again. " * 15, finished=True)
    assert (
        extract_pdf_text(
            build_image_report("x" * 236 + ".jpg", make_analysis(*LESIONS), review)
        ).count("\f")
        == 1
    )


def test_unicode_and_markup_in_names_render_as_text(make_analysis):
    words = ["眼底", "눈", "Глаз", "ตา", "नयन", "#read(x)", "*a*", "<b>", "$1"]
    content = build_image_report(" ".join(words), make_analysis(), None)
    text = extract_pdf_text(content)
    assert [word for word in words if word not in text] == []
    assert b"<b>" not in render_document(content, "html")


def test_close_ups_alternate_lesion_kinds(make_analysis):
    close_ups = build_image_report("eye.jpg", make_analysis(*LESIONS), None).variables["close_ups"]
    assert len(close_ups) == 8
    assert len({close_up["kind"] for close_up in close_ups[:4]}) == 4


def test_grid_has_nasal_subfields_on_disc_side(make_analysis):
    nasal_lesion = make_lesion("hemorrhages", 300, 500)
    content = build_image_report("eye.jpg", make_analysis(nasal_lesion, landmarks=LEFT_EYE), None)
    svg = content.images["hemorrhages.svg"].decode()
    assert '<text x="-40" y="4" fill="#1b2430">1<' in svg
    assert '<text x="-57" y="3">N<' in svg


@pytest.mark.parametrize(
    ("kwargs", "expected"),
    [
        ({"reason": "too dark"}, "Ungradable"),
        ({"kinds": ("red_lesions",)}, "Not fully assessed"),
        ({"landmarks": Landmarks()}, "No grid"),
        ({"provenance": {"calibration": None}}, "no calibration"),
    ],
)
def test_unassessed_findings_are_not_reported_as_healthy(make_analysis, kwargs, expected):
    text = extract_pdf_text(build_image_report("eye.jpg", make_analysis(**kwargs), None))
    assert expected in text
    assert "Not referable" not in text
    assert "none seen" not in text


def test_reviewed_values_are_marked_as_reviewed(make_analysis):
    added_lesion = make_lesion("hemorrhages", 400, 400, confirmed=True)
    review = Review("A. Grader", "2027-01-02T10:00:00Z", (added_lesion,), verdict=Verdict(4))
    assert "not reviewed" in render_page(make_analysis())
    assert "Review unfinished" in render_page(make_analysis(), review)
    text = render_page(
        make_analysis(), replace(review, finished=True, signed_by=review.by, signed_at=review.at)
    )
    for expected in (
        "Reviewed and signed by A. Grader on 2027-01-02",
        "4, proliferative (reviewed)",
        "confirmed",
    ):
        assert expected in text
    assert "Probability" not in text


def test_known_pixel_size_gives_millimetres(make_analysis):
    assert "1.20 mm" in render_page(make_analysis(provenance={"pixel_size_mm": 0.01}))


def test_changed_source_image_gives_warning_and_no_close_ups(make_analysis):
    text = render_page(make_analysis(*LESIONS, provenance={"content_hash": "another"}))
    assert "moved or changed" in text
    assert "<h2>Close-ups" not in text


@pytest.mark.parametrize("line_count", range(10, 70, 8))
def test_long_note_never_separates_a_figure_from_its_title(make_analysis, line_count):
    review = Review("A. Grader", "2027-01-02T10:00:00Z", note="Check again.\n" * line_count)
    pages = extract_pdf_text(build_image_report("eye.jpg", make_analysis(*LESIONS), review))
    assert pages.count("Check again.") == line_count
    pairs = [
        ("Screening", "Disc and fovea"),
        ("Measurements", "Artery-to-vein"),
        ("Close-ups", "confidence"),
        ("ETDRS grid", "Lesions by subfield"),
    ]
    for page in pages.split("\f"):
        assert [title for title, body in pairs if (title in page) != (body in page)] == []


def test_reviewer_grade_overrides_close_ups_of_detections(make_analysis):
    review = Review("A. Grader", "2027-01-02T10:00:00Z", verdict=Verdict(0))
    page = render_page(make_analysis(*LESIONS), review)
    assert "Not referable" in page and "overrides the automatic outlines" in page
    assert "<h2>Close-ups" not in page


def test_pdf_is_rendered_without_temporary_files(make_analysis, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", None)
    tempfile.gettempdir()  # creates and deletes a probe file
    os.utime(tmp_path, (0, 0))
    pdf = render_document(build_image_report("eye.jpg", make_analysis(*LESIONS), None), "pdf")
    assert b"DCTDecode" in pdf
    assert tmp_path.stat().st_mtime == 0  # any file created there would have updated it


def test_doubtful_exudates_get_no_close_up_beside_edema_risk_zero(make_analysis):
    exudates = [make_lesion("hard_exudates", 200 + 30 * index, 300, 0.52) for index in range(4)]
    hemorrhages = [lesion for lesion in LESIONS if lesion.kind == "hemorrhages"]
    for lesions, expected_kinds in (exudates, set()), (exudates + hemorrhages, {"Hemorrhage"}):
        variables = build_image_report("eye.jpg", make_analysis(*lesions), None).variables
        assert dict(variables["screening"])["Edema risk"].startswith("0")
        assert {close_up["kind"] for close_up in variables["close_ups"]} == expected_kinds
    assert "too uncertain to count" in variables["warning"]
