from factories import PROVENANCE, make_findings

from funduscope.clinical.distinct_counts import STORED_COUNTS_KEY, encode_distinct_counts
from funduscope.clinical.eye_measurements import select_eye_measurements
from funduscope.clinical.measurements import compute_measurements


def make_row(image, centred_on, coverage, sharpness, status="ok"):
    return {
        "image": image,
        "status": status,
        "centred_on": centred_on,
        "calibre_coverage": coverage,
        "avr": sharpness if coverage > 0.7 else None,
        "vessel_density": sharpness / 4,
        "quality_sharpness": sharpness,
    }


def test_calibres_and_other_measurements_come_from_their_best_images():
    rows = [
        make_row("macula", "macula", 0.8, 0.48),
        make_row("blurred macula", "macula", 0.8, 0.3),
        make_row("disc", "disc", 0.98, 0.6),
        make_row("blurred disc", "disc", 1.0, 0.35),
        make_row("ungradable", "macula", 1.0, 0.9, "ungradable"),
    ]
    selected = select_eye_measurements(rows)
    assert selected == select_eye_measurements(rows[::-1])
    assert (selected["measurement_image"], selected["calibre_image"]) == ("macula", "disc")
    assert (selected["vessel_density"], selected["quality_sharpness"]) == (0.12, 0.48)
    assert (selected["avr"], selected["calibre_quality_sharpness"]) == (0.6, 0.6)


def test_every_measurement_column_is_selected():
    measurements = compute_measurements(make_findings(), PROVENANCE)
    selected = select_eye_measurements([{"image": "a", "status": "ok", **measurements}])
    assert measurements.keys() - selected.keys() == {"eye_disagrees"}  # aggregated over all images


def test_distinct_counts_are_shown_only_for_the_rows_that_were_counted():
    first, second, third = (
        make_row(image, "macula", 1.0, 0.5) | {"hemorrhages_count": 3} for image in "abc"
    )

    def get_count(*rows):
        return select_eye_measurements(rows)["hemorrhages_distinct_count"]

    assert get_count(first, second) is None
    first[STORED_COUNTS_KEY] = encode_distinct_counts([first, second], {"hemorrhages": 4})
    assert get_count(second, first) == 4
    assert get_count(first, second | {"hemorrhages_count": 2}) is None
    assert get_count(first, second, third) is None
    assert get_count(first, second | {"status": "ungradable"}) == 3


def test_eye_without_gradable_image_has_no_measurements():
    selected = select_eye_measurements([{"image": "a", "status": "missing"}])
    assert selected == {"measurement_image": None, "calibre_image": None}
