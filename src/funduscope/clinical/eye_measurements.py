"""Select the measurements of an eye from the best-suited of its images."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from funduscope.clinical.distinct_counts import get_distinct_counts
from funduscope.core.layers import LESION_LAYERS

type Row = Mapping[str, Any]

_QUALITY_PREFIX = "quality_"
_CALIBRE_PREFIXES = ("crae_", "crve_", "avr", "calibre_")
_MEASUREMENT_PREFIXES = (
    *("centred_on", "pixel_size_mm", "scale_", "grid_assumed", "field_diameter_"),
    *("disc_", "fovea_", "vessel_", "artery_", "vein_"),
    *(f"{layer}_" for layer in LESION_LAYERS),
)


def select_eye_measurements(rows: Sequence[Row]) -> dict[str, Any]:
    """Return the measurement columns of eyes.csv, given an eye's rows of summary.csv.

    The calibres come from the gradable image that shows most of the zones around the disc, named
    in `calibre_image`. All other measurements come from `measurement_image`, which is centred on
    the macula if possible. Ties go to the sharper image, and each image's quality scores are
    included. The distinct lesion counts describe all gradable images. Without one, only the two
    names are returned, as `None`.
    """
    gradable_rows = [row for row in rows if row.get("status") == "ok"]
    if not gradable_rows:
        return {"measurement_image": None, "calibre_image": None}
    measurement_row = max(gradable_rows, key=_rank_for_measurements)
    calibre_row = max(gradable_rows, key=_rank_for_calibres)
    calibre_quality = _select_columns(calibre_row, (_QUALITY_PREFIX,))
    return {
        "measurement_image": measurement_row["image"],
        **_select_columns(measurement_row, (*_MEASUREMENT_PREFIXES, _QUALITY_PREFIX)),
        "calibre_image": calibre_row["image"],
        **_select_columns(calibre_row, _CALIBRE_PREFIXES),
        **{f"calibre_{name}": value for name, value in calibre_quality.items()},
        **get_distinct_counts(gradable_rows),
    }


def _select_columns(row: Row, prefixes: tuple[str, ...]) -> dict[str, Any]:
    return {name: row[name] for name in _filter_names(tuple(row), prefixes)}


@lru_cache(maxsize=256)  # a cohort's rows share a few sets of columns
def _filter_names(names: tuple[str, ...], prefixes: tuple[str, ...]) -> list[str]:
    return [name for name in names if name.startswith(prefixes)]


def _rank_for_measurements(row: Row) -> tuple[float, ...]:
    is_macula_assessed = row.get("dme_risk") is not None
    return row.get("centred_on") == "macula", is_macula_assessed, _get_sharpness(row)


def _rank_for_calibres(row: Row) -> tuple[float, ...]:
    # Rounding lets sharpness decide between images that show about the same part of a zone.
    coverages = (row.get(f"calibre{zone}_coverage") or 0 for zone in ("", "_zone_c"))
    rounded_coverages = (round(coverage, 1) for coverage in coverages)
    return row.get("avr") is not None, *rounded_coverages, _get_sharpness(row)


def _get_sharpness(row: Row) -> float:
    return row.get(f"{_QUALITY_PREFIX}sharpness") or 0
