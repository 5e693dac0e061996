"""The awkward files in `cases/` of the photograph directory, from decoding to screening."""

import pytest

import funduscope

ERRORS = {
    "two_eyes_one_diseased.jpg": "more than one field",
    "two_pages_second_diseased.tif": "2 full-size pages",
    "montage_diseased.jpg": "montage",
    "zeroed_sector.jpg": "damaged",
    "zero_tail.dcm": "damaged",
    "8_bit_in_16_one_sample.dcm": "Samples per Pixel",
}
REFERABLE = {
    **dict.fromkeys(["12_bit_diseased.tif", "14_bit_diseased.tif", "8_bit_in_16.dcm"], True),
    **dict.fromkeys(["jpeg_422_labelled_rgb.dcm", "jpeg_adobe_labelled_rgb.dcm"], True),
    "thumbnail_first.tif": True,
    **dict.fromkeys(["slide_healthy.jpg", "slide_grey_film_healthy.jpg"], False),
    **dict.fromkeys(["lossless_ybr_full.dcm", "lossless_rgb_jfif.dcm"], False),
}


@pytest.mark.parametrize("name", ERRORS)
def test_error_names_the_cause(name, data):
    with pytest.raises(funduscope.InputError, match=ERRORS[name]):
        funduscope.analyze(data / "cases" / name)


@pytest.mark.parametrize("name", REFERABLE)
def test_screening_result_matches_the_eye(name, data):
    assert funduscope.analyze(data / "cases" / name).screening.referable is REFERABLE[name]


@pytest.mark.parametrize("name", ["dust_healthy.jpg", "burnt_in_text_healthy.jpg"])
def test_artefacts_are_not_lesions(name, data):
    analysis = funduscope.analyze(data / "cases" / name)
    assert analysis.screening.referable is False
    assert len(analysis.lesions) <= 2
    assert not analysis.masks["hard_exudates"].any()
    assert max(item.confidence for item in analysis.candidates) < 0.7


def test_macular_shadow_leaves_edema_unassessed(data):
    healthy, diseased = (
        funduscope.analyze(data / "cases" / f"macular_shadow_{name}.jpg")
        for name in ("healthy", "edema")
    )
    assert "macula" in healthy.quality.reason
    assert (diseased.screening.referable, diseased.screening.dme_risk) == (True, None)
