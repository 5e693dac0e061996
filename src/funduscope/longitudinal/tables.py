"""The rows of changes.csv and lesion_changes.csv."""

from collections.abc import Iterator, Sequence

from funduscope.clinical.aggregation import Eye
from funduscope.clinical.units import UnitConverter, round_values
from funduscope.core.analysis import Analysis
from funduscope.core.layers import LESION_LAYERS
from funduscope.core.summary import Row
from funduscope.longitudinal.change import compute_burden
from funduscope.longitudinal.output_files import PAIR_COLUMNS
from funduscope.longitudinal.visits import EyeChange

_COUNT_NAMES = ("new_count", "resolved_count", "persistent_count", "count_change")
_AREA_COLUMNS = tuple(
    f"area_{name}_{unit}" for name in ("before", "after", "change") for unit in ("px", "dd2", "mm2")
)

CHANGE_COLUMNS = (
    *PAIR_COLUMNS,
    *("registered", "assessed", "reason", "summary", "compared_fraction"),
    *("images_before", "images_after", "pictures"),
    *(f"{layer}_{name}" for layer in LESION_LAYERS for name in (*_COUNT_NAMES, *_AREA_COLUMNS)),
)
LESION_CHANGE_COLUMNS = (
    *PAIR_COLUMNS,
    *("status", "kind", "image_before", "id_before", "image_after", "id_after", "x_px", "y_px"),
    *_AREA_COLUMNS,
)


def build_change_row(before: Eye, after: Eye, change: EyeChange, pictures: Sequence[str]) -> Row:
    """Return the eye's row of changes.csv; a layer that was not compared has no values."""
    assessed = [item for item in change.comparisons if item.change.is_assessed]
    row = _build_pair_key(before, after) | {
        "registered": change.is_registered,
        "assessed": change.is_assessed,
        "reason": change.reason,
        "summary": change.describe() if change.is_assessed else None,
        "compared_fraction": max(
            (item.change.compared_fraction for item in assessed), default=None
        ),
        "images_before": "; ".join(item.before_image for item in change.comparisons),
        "images_after": "; ".join(item.after_image for item in change.comparisons),
        "pictures": "; ".join(pictures),
    }
    for layer in change.layers:
        parts = []
        for comparison in assessed:
            burden = compute_burden(comparison.counted_changes, layer)
            areas = _convert_areas(comparison.after, burden.area_before_px, burden.area_after_px)
            parts.append({name: getattr(burden, name) for name in _COUNT_NAMES} | areas)
        for name in parts[0]:
            values = [part[name] for part in parts]
            row[f"{layer}_{name}"] = None if None in values else sum(values)
    return round_values(row)


def build_lesion_change_rows(before: Eye, after: Eye, change: EyeChange) -> Iterator[Row]:
    """Yield a row for each lesion that `build_change_row` counts."""
    for comparison in change.comparisons:
        for item in comparison.counted_changes:
            values = {
                "status": item.status,
                "kind": item.kind,
                "image_before": comparison.before_image,
                "id_before": item.before and item.before.id,
                "image_after": comparison.after_image,
                "id_after": item.after and item.after.id,
                "x_px": item.x,
                "y_px": item.y,
                **_convert_areas(comparison.after, item.area_before_px, item.area_after_px),
            }
            yield round_values(_build_pair_key(before, after) | values)


def _build_pair_key(before: Eye, after: Eye) -> Row:
    values = after.row["patient"], after.row["eye"], before.row["visit"], after.row["visit"]
    return dict(zip(PAIR_COLUMNS, values, strict=True))


def _convert_areas(analysis: Analysis, before_px: float, after_px: float) -> Row:
    disc = analysis.disc
    converter = UnitConverter(disc.diameter_px if disc else None, analysis.provenance.pixel_size_mm)
    before, after = round(before_px), round(after_px)
    return {
        **converter.convert_area("area_before", before),
        **converter.convert_area("area_after", after),
        **converter.convert_area("area_change", after - before),
    }
