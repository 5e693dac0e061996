import math
from dataclasses import replace

import cv2
import numpy as np
import pytest
from change_helpers import (
    MATRIX,
    NEW_CENTRE,
    PERSISTENT_CENTRE,
    RESOLVED_CENTRE,
    make_visit_images,
    map_point,
)
from factories import BLOOD_GAIN, EXUDATE_GAIN, make_lesion, paint_lesions
from hypothesis import given, settings
from hypothesis import strategies as st

import funduscope
from funduscope.core.analysis import Quality
from funduscope.core.findings import assign_lesion_ids
from funduscope.longitudinal.change import LesionStatus
from funduscope.longitudinal.fields import count_distinct_lesions
from funduscope.longitudinal.registration import register
from funduscope.longitudinal.rendering import STATUS_COLOURS, draw_change
from funduscope.storage.results import save_result

GRID = np.mgrid[300:1150:50, 300:1150:50].reshape(2, -1).T.astype(float)


@pytest.fixture(scope="module")
def before():
    return funduscope.analyze(make_visit_images()[0])


@pytest.fixture(scope="module")
def after():
    return funduscope.analyze(make_visit_images()[1])


@pytest.fixture(scope="module")
def change(before, after):
    return funduscope.compare(before, after)


def replace_findings(analysis, **values):
    return replace(analysis, findings=replace(analysis.findings, **values))


def replace_lesions(analysis, *centres, kind="hemorrhages", side=19):
    lesions = (make_lesion(kind, round(x), round(y), side=side) for x, y in centres)
    return replace_findings(analysis, lesions=assign_lesion_ids(lesions), candidates=())


def replace_pixels(analysis, rgb):
    return replace(analysis, load_preview=lambda: rgb)


def mirror_vessels(analysis):
    return replace_findings(analysis, vessels=analysis.findings.vessels[::-1].copy())


def list_statuses(before, after):
    return [item.status for item in funduscope.compare(before, after).lesion_changes]


def is_near(lesion, centre):
    return math.dist((lesion.x, lesion.y), centre) < 12


def test_points_are_mapped_to_within_a_pixel(change):
    expected = GRID @ MATRIX[:, :2].T + MATRIX[:, 2]
    assert np.abs(change.map_points(GRID) - expected).max() < 1
    assert change.map_points([]).shape == (0, 2)
    with pytest.raises(funduscope.InputError, match=r"\(N, 2\), got \(3,\)"):
        change.map_points([1, 2, 3])


def test_painted_lesions_are_classified(change):
    (new,), (resolved,) = change.new_lesions, change.resolved_lesions
    assert is_near(new, map_point(NEW_CENTRE))
    assert is_near(resolved, RESOLVED_CENTRE)
    assert any(is_near(item, map_point(PERSISTENT_CENTRE)) for item in change.persistent_lesions)
    assert change.burden["hemorrhages"].count_change == 1
    assert change.burden["hemorrhages"].area_change_px == pytest.approx(new.area_px, rel=0.3)
    assert change.burden[resolved.kind].area_change_px < 0


@settings(max_examples=6)
@given(st.floats(-180, 180), st.floats(0.75, 1.4), st.floats(-0.06, 0.06))
def test_registration_recovers_rotation_zoom_and_radial_distortion(before, angle, zoom, distortion):
    findings, frame = before.findings, before.findings.frame
    centre = np.array(frame.shape[::-1]) / 2
    linear = cv2.getRotationMatrix2D((0, 0), angle, 1 / zoom)[:, :2]

    def unmap(points):
        offsets = points - centre
        squared_radii = (offsets**2).sum(axis=-1, keepdims=True) / (frame.diameter / 2) ** 2
        return offsets * (1 + distortion * squared_radii) @ linear.T + centre

    coordinates = unmap(np.indices(frame.shape)[::-1].transpose(1, 2, 0)).astype(np.float32)
    vessels = cv2.remap(findings.vessels, coordinates, None, cv2.INTER_LINEAR) * frame.mask
    registration = register(findings, replace(findings, vessels=vessels))
    points = centre + (GRID - 725) * 0.6
    later, earlier = (
        np.transpose(frame.to_image_coordinates(*p.T)) for p in (points, unmap(points))
    )
    assert np.abs(registration.map_points(earlier) - later).max() < 2


def test_another_eye_is_refused(before, after):
    change = funduscope.compare(before, mirror_vessels(after))
    assert not change.is_registered
    assert not (change.is_assessed or change.burden or change.new_lesions)
    with pytest.raises(funduscope.InputError, match="different eyes"):
        change.map_points(GRID)
    assert draw_change(before, after, change).ndim == 3


def test_an_image_without_vessels_is_refused(before):
    empty = replace_findings(before, vessels=np.zeros_like(before.findings.vessels))
    assert not funduscope.compare(before, empty).is_registered
    assert not funduscope.compare(empty, before).is_registered


def test_a_method_without_a_vessel_map_is_registered(before, after):
    red_only = replace_findings(replace_lesions(before), vessels=None, kinds=("red_lesions",))
    change = funduscope.compare(red_only, after)
    assert np.abs(change.map_points([NEW_CENTRE]) - map_point(NEW_CENTRE)).max() < 2
    assert change.layers == ("red_lesions",)
    assert len(change.new_lesions) == 1


def test_a_visible_lesion_that_was_detected_once_is_persistent(before, after):
    detected = replace_lesions(after, map_point(PERSISTENT_CENTRE))
    assert list_statuses(replace_lesions(before), detected) == [LesionStatus.PERSISTENT]
    assert list_statuses(detected, replace_lesions(before)) == [LesionStatus.PERSISTENT]


def test_a_candidate_counts_only_if_it_clearly_appeared_or_vanished(before, after):
    centres = map_point(NEW_CENTRE), map_point(PERSISTENT_CENTRE), map_point((1040, 860))
    candidates = replace_lesions(after, *centres).findings.lesions
    later = replace_findings(after, lesions=(), candidates=candidates)
    earlier = replace_findings(before, lesions=(), candidates=())
    (item,) = funduscope.compare(earlier, later).lesion_changes
    assert item.status is LesionStatus.NEW
    assert is_near(item.after, centres[0])
    assert list_statuses(later, earlier) == [LesionStatus.RESOLVED]


@pytest.mark.parametrize("defect", ["shadow", "glare", "haze"])
def test_a_lesion_is_not_new_where_the_earlier_image_is_obscured(before, after, defect):
    rgb = before.load_preview().copy()
    x, y = NEW_CENTRE
    window = rgb[y - 200 : y + 200, x - 200 : x + 200]
    window[:] = {"shadow": window // 8, "glare": 255, "haze": window.mean(axis=(0, 1))}[defect]
    obscured = replace_pixels(replace_lesions(before), rgb)
    statuses = list_statuses(obscured, replace_lesions(after, map_point(NEW_CENTRE)))
    assert statuses == [LesionStatus.NOT_ASSESSED]


def test_every_lesion_of_a_new_cluster_is_new(before):
    centres = [(1000 + dx, 780 + dy) for dx in (-14, 0, 14) for dy in (-14, 0, 14)]
    rgb = paint_lesions(before.load_preview(), [(centres, 5, EXUDATE_GAIN)])
    later = replace_pixels(replace_lesions(before, *centres, kind="hard_exudates", side=5), rgb)
    assert list_statuses(replace_lesions(before), later) == [LesionStatus.NEW] * 9


def test_dust_at_one_camera_position_is_neither_new_nor_resolved(before, after):
    centre = (1040, 860)
    dusty = [
        replace_pixels(
            replace_lesions(analysis, centre, side=9),
            paint_lesions(analysis.load_preview(), [([centre], 8, BLOOD_GAIN)]),
        )
        for analysis in (before, after)
    ]
    assert list_statuses(*dusty) == [LesionStatus.NOT_ASSESSED] * 2
    assert list_statuses(replace_lesions(before), dusty[1]) == [LesionStatus.NEW]


def test_an_ungradable_image_is_registered_but_not_assessed(before, after):
    change = funduscope.compare(replace(before, quality=Quality(False, "blurred")), after)
    assert change.is_registered
    assert change.reason == "the earlier photograph is ungradable"
    assert not change.new_lesions


def test_the_overlay_is_never_compared_in_place_of_a_missing_source(before, after, tmp_path):
    save_result(before, tmp_path, ["overlay"])
    with pytest.raises(funduscope.InputError, match="not kept"):
        funduscope.compare(funduscope.load(tmp_path), after)
    with pytest.raises(funduscope.InputError, match="`after` must be an Analysis, got str"):
        funduscope.compare(before, "eye.jpg")


def test_a_lesion_in_two_fields_is_counted_once(before, after):
    first = replace_lesions(before, PERSISTENT_CENTRE, RESOLVED_CENTRE)
    centres = map(map_point, (PERSISTENT_CENTRE, NEW_CENTRE))
    second = replace_lesions(after, *centres, kind="microaneurysms")
    counts = count_distinct_lesions([first, second])
    assert (counts["hemorrhages"], counts["microaneurysms"], counts["red_lesions"]) == (2, 1, 3)
    assert count_distinct_lesions([first, mirror_vessels(second)]) is None


def test_the_picture_marks_a_new_lesion_in_both_panels(before, after, change):
    image = draw_change(before, after, change)[44:-44]
    is_marker = (image == STATUS_COLOURS[LesionStatus.NEW]).all(axis=2)
    left, right = np.hsplit(is_marker, 2)
    assert left.sum() == right.sum() > 20
