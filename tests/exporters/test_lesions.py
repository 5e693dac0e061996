from dataclasses import replace

import numpy as np
import pytest
from factories import PROVENANCE, make_findings, make_lesion
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from skimage.measure import points_in_poly

from funduscope.clinical.assessment import assess_findings
from funduscope.core.analysis import Quality
from funduscope.core.region import RegionMask, paint_regions
from funduscope.exporters.formats.geojson import build_geojson, trace_geometry
from funduscope.exporters.lesion_rows import COLUMNS, build_lesion_rows


def compute_signed_area(ring):
    x, y = np.transpose(ring)
    return (x[:-1] @ y[1:] - y[:-1] @ x[1:]) / 2


@given(arrays(bool, (7, 8), elements=st.booleans(), fill=st.nothing()).filter(np.any))
def test_outline_encloses_exactly_its_pixels_in_simple_closed_rings(mask):
    region = RegionMask.from_mask(mask, 3, 2)
    geometry = trace_geometry(region)
    polygons = (
        [geometry["coordinates"]] if geometry["type"] == "Polygon" else geometry["coordinates"]
    )
    rings = [ring for polygon in polygons for ring in polygon]
    assert all(
        ring[0] == ring[-1] and len(set(map(tuple, ring))) == len(ring) - 1 >= 4 for ring in rings
    )
    assert all(
        (compute_signed_area(ring) > 0) == (index == 0)
        for polygon in polygons
        for index, ring in enumerate(polygon)
    )
    assert sum(map(compute_signed_area, rings)) == region.area
    centres = np.argwhere(np.ones((12, 12)))[:, ::-1]
    winding_number = sum(
        points_in_poly(centres, ring) * np.sign(compute_signed_area(ring)) for ring in rings
    )
    assert (winding_number.reshape(12, 12) == paint_regions([region], (12, 12))).all()


@pytest.fixture
def analysis():
    exudate_findings = make_findings(make_lesion("hard_exudates", 562, 500))
    return assess_findings(
        exudate_findings, Quality(True), replace(PROVENANCE, pixel_size_mm=0.01), lambda: None
    )


def test_lesion_row_has_area_and_position_in_every_unit(analysis):
    (row,) = build_lesion_rows("eye.jpg", analysis, None)
    assert tuple(row) == COLUMNS
    assert (row["area_px"], row["area_mm2"], row["to_fovea_dd"]) == (25, 0.0025, 0.5)
    assert (row["etdrs"], row["reviewed"]) == ("inner_nasal", False)


def test_geojson_has_lesions_landmarks_and_assessed_kinds(analysis):
    collection = build_geojson("eye.jpg", analysis, None)
    kinds = [feature["properties"]["kind"] for feature in collection["features"]]
    assert kinds == ["hard_exudates", "disc", "fovea"]
    assert collection["features"][2]["geometry"]["coordinates"] == [500, 500]
    assert "soft_exudates" in collection["funduscope"]["assessed"]


def test_geojson_has_qupath_classification_and_numeric_measurements(analysis):
    features = build_geojson("eye.jpg", analysis, None)["features"]
    lesion, _, fovea = (feature["properties"] for feature in features)
    assert lesion["classification"] == {"name": "hard_exudates", "color": (0, 135, 95)}
    assert (lesion["measurements"]["area_mm2"], fovea["measurements"]) == (0.0025, {})
    assert {type(value) for value in lesion["measurements"].values()} == {float}
