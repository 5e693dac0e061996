"""Build an `Edit` for each reviewer action on lesions, landmarks, the note and boxes."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import cv2
import numpy as np

from funduscope.core import layers, region_operations
from funduscope.core.errors import InputError
from funduscope.core.findings import Disc, Findings, Lesion, Point
from funduscope.core.labelled_box import LabelledBox
from funduscope.core.layers import is_red_lesion
from funduscope.core.region import RegionMask
from funduscope.core.review import DISC_CENTRE, FOVEA, Edit, ReviewChanges

# Whether the reviewer can see a lesion. Hidden lesions are never accepted or erased.
VisibilityPredicate = Callable[[Lesion], bool]

_MIN_FRAGMENT_FRACTION = 0.1  # of a lesion's area; a smaller remainder of erasing is dropped
_MIN_FIELD_FRACTION = 0.5  # of a drawn region, which must be inside the field of view


def accept_lesion(lesion: Lesion) -> Edit:
    return Edit(f"Accept {_format_kind(lesion.kind)}", added=(replace(lesion, confirmed=True),))


def reject_lesion(lesion: Lesion) -> Edit:
    return Edit(f"Reject {_format_kind(lesion.kind)}", removed=(lesion,))


def reclassify_lesion(lesion: Lesion, kind: str) -> Edit:
    changed = replace(lesion, kind=kind, confirmed=True)
    return Edit(f"Change to {_format_kind(kind)}", (lesion,), (changed,))


def reject_lesions(lesions: Sequence[Lesion]) -> Edit:
    if not lesions:
        raise InputError("There is no visible lesion to reject there.")
    if len(lesions) == 1:
        return reject_lesion(lesions[0])
    return Edit(f"Reject {len(lesions)} lesions", removed=tuple(lesions))


def draw_lesion(findings: Findings, kind: str, region: RegionMask) -> Edit:
    """Add the part of `region` inside the field of view as a lesion.

    It absorbs overlapping lesions of its kind, hidden or not, and trims others of its colour.
    """
    region = _clip_to_field(findings, region)
    overlapping = [
        lesion
        for lesion in _select_overlapping(findings.lesions, region)
        if is_red_lesion(lesion.kind) == is_red_lesion(kind)
    ]
    absorbed_regions = [lesion.region for lesion in overlapping if lesion.kind == kind]
    competing = [lesion for lesion in overlapping if lesion.kind != kind]
    merged_region = region_operations.merge_regions([region, *absorbed_regions])
    added = (*_trim_lesions(competing, region), Lesion(0, kind, 1.0, merged_region, confirmed=True))
    return Edit(f"Draw {_format_kind(kind)}", tuple(overlapping), added)


def erase_region(
    findings: Findings, is_visible: VisibilityPredicate, region: RegionMask, kind: str | None = None
) -> Edit | None:
    """Remove `region` from the visible lesions of one layer, or return `None` if it touches none.

    The layer is `kind`, or by default the one that `region` covers most. No count increases.
    """
    overlapping = _select_overlapping(filter(is_visible, findings.lesions), region)
    if kind is None:
        overlap_by_kind: Counter[str] = Counter()
        for lesion in overlapping:
            overlap_by_kind[lesion.kind] += region_operations.count_overlap(lesion.region, region)
        kind = max(overlap_by_kind, key=overlap_by_kind.__getitem__, default=None)
    erased = tuple(lesion for lesion in overlapping if lesion.kind == kind)
    if not erased:
        return None
    return Edit(f"Erase {_format_kind(erased[0].kind)}", erased, _trim_lesions(erased, region))


def confirm_layers(
    findings: Findings,
    is_visible: VisibilityPredicate,
    confirmed_layers: Sequence[str],
    new_layers: Sequence[str],
) -> Edit:
    """Declare `new_layers` complete: accept their visible lesions and reject the hidden ones."""
    unclassified_count = sum(
        lesion.kind == layers.RED_LESIONS and is_visible(lesion) for lesion in findings.lesions
    )
    if unclassified_count and set(new_layers) & set(layers.RED_KINDS):
        raise InputError(
            f"{unclassified_count} red lesions are neither microaneurysms nor hemorrhages yet. "
            "Classify or reject them first, or confirm the red lesions as one layer."
        )
    lesions = dict.fromkeys(
        lesion for layer in new_layers for lesion in findings.get_lesions(layer)
    )
    return Edit(
        f"Confirm {', '.join(new_layers).replace('_', ' ')}",
        tuple(lesion for lesion in lesions if not is_visible(lesion)),
        tuple(
            replace(lesion, confirmed=True)
            for lesion in lesions
            if is_visible(lesion) and not lesion.confirmed
        ),
        review_changes=_update_confirmed_layers(confirmed_layers, add=new_layers),
    )


def reopen_layer(confirmed_layers: Sequence[str], layer: str) -> Edit:
    reopened = (layer, DISC_CENTRE) if layer == layers.DISC else (layer,)
    return Edit(
        f"Reopen {layer.replace('_', ' ')}",
        review_changes=_update_confirmed_layers(confirmed_layers, drop=reopened),
    )


def confirm_disc(findings: Findings, confirmed_layers: Sequence[str]) -> Edit:
    """Confirm the disc's outline as well as its centre."""
    landmarks = findings.landmarks
    if landmarks.disc_region is None:
        raise InputError("The disc has no outline to confirm. Place or resize it first.")
    return Edit(
        "Confirm disc",
        review_changes=_update_confirmed_layers(confirmed_layers, add=(layers.DISC, DISC_CENTRE)),
        landmark_changes={"disc": landmarks.disc, "disc_region": landmarks.disc_region},
    )


def place_fovea(findings: Findings, confirmed_layers: Sequence[str], fovea: Point | None) -> Edit:
    """Set the fovea; `None` marks it as out of view."""
    if fovea:
        region_operations.require_inside_field(findings.frame, fovea.x, fovea.y)
    description = "Place fovea" if fovea else "Remove fovea"
    return Edit(
        description,
        review_changes=_update_confirmed_layers(confirmed_layers, add=(FOVEA,)),
        landmark_changes={"fovea": fovea},
    )


def place_disc(findings: Findings, confirmed_layers: Sequence[str], disc: Disc | None) -> Edit:
    """Set the disc. Its outline is moved and scaled with it, and is no longer confirmed."""
    _require_inside_image(findings, disc)
    return Edit(
        "Place disc" if disc else "Remove disc",
        review_changes=_update_confirmed_layers(
            confirmed_layers, add=(DISC_CENTRE,), drop=(layers.DISC,)
        ),
        landmark_changes={
            "disc": disc,
            "disc_region": _transform_disc_region(findings, disc) if disc else None,
        },
    )


def set_note(text: str) -> Edit:
    return Edit("Note", review_changes={"note": text})


def toggle_box(findings: Findings, marked_boxes: Sequence[LabelledBox], box: LabelledBox) -> Edit:
    _require_inside_image(findings, Point(box.x, box.y))
    return Edit(f"{'Remove' if box in marked_boxes else 'Mark'} {box.label} box", boxes=(box,))


def _update_confirmed_layers(
    confirmed_layers: Sequence[str], add: Sequence[str] = (), drop: Sequence[str] = ()
) -> ReviewChanges:
    names = dict.fromkeys([*confirmed_layers, *add])
    return {"confirmed_layers": tuple(name for name in names if name not in drop)}


def _transform_disc_region(findings: Findings, disc: Disc) -> RegionMask | None:
    fov, old_region = findings.frame.field, findings.landmarks.disc_region
    if not 0.01 * fov.diameter <= disc.diameter_px <= 0.5 * fov.diameter:
        raise InputError(
            f"The disc diameter must be from {0.01 * fov.diameter:.0f} to {0.5 * fov.diameter:.0f} "
            f"pixels, got {disc.diameter_px:.0f}. Resize the disc."
        )
    shape, old_disc = fov.image_shape, findings.landmarks.disc
    if (
        old_region is None
        or old_disc is None
        or math.dist(old_region.centre, (old_disc.x, old_disc.y)) > 2
    ):
        # There is no outline, or it is truncated by the field of view: use a circle.
        return region_operations.rasterize_stroke([(disc.x, disc.y)], disc.diameter_px / 2, shape)
    scale = disc.diameter_px / old_disc.diameter_px
    mask = cv2.resize(old_region.mask.view(np.uint8), None, fx=scale, fy=scale).view(bool)
    left = round(disc.x - (old_disc.x - old_region.left) * scale)
    top = round(disc.y - (old_disc.y - old_region.top) * scale)
    return region_operations.clip_to_image(RegionMask(left, top, mask), shape)


def _require_inside_image(findings: Findings, point: Point | None) -> None:
    height, width = findings.frame.field.image_shape
    if point and not (0 <= point.x < width and 0 <= point.y < height):
        raise InputError(
            f"Point ({point.x:.0f}, {point.y:.0f}) is outside the image bounds {width}×{height}. "
            "Choose a point inside them."
        )


def _select_overlapping(lesions: Iterable[Lesion], region: RegionMask) -> list[Lesion]:
    return [lesion for lesion in lesions if region_operations.count_overlap(lesion.region, region)]


def _trim_lesions(lesions: Iterable[Lesion], removed_region: RegionMask) -> tuple[Lesion, ...]:
    """Subtract `removed_region`. Each remainder stays one lesion, even if it is disconnected."""
    trimmed = []
    for lesion in lesions:
        fragments = region_operations.subtract_region(lesion.region, removed_region)
        min_area = _MIN_FRAGMENT_FRACTION * lesion.area_px
        if fragments := [fragment for fragment in fragments if fragment.area >= min_area]:
            trimmed.append(replace(lesion, region=region_operations.merge_regions(fragments)))
    return tuple(trimmed)


def _clip_to_field(findings: Findings, region: RegionMask) -> RegionMask:
    clipped = region_operations.clip_to_field(region, findings.frame.field)
    if clipped is None or clipped.area < _MIN_FIELD_FRACTION * region.area:
        x, y = region.centre
        raise InputError(
            f"The stroke at ({x:.0f}, {y:.0f}) is outside the field of view. Draw on the retina."
        )
    return clipped


def _format_kind(kind: str) -> str:
    return layers.REGISTRY[kind].singular_label
