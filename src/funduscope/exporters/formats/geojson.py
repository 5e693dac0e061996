"""A GeoJSON file for each image, with the outlines of its lesions and landmarks."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from funduscope.core.analysis import Analysis
from funduscope.core.layers import ARTERIES, DISC, LAYER_COLOURS, VEINS
from funduscope.core.notice import RESEARCH_NOTICE
from funduscope.core.region import RegionMask
from funduscope.core.vessel_tree import VesselTree
from funduscope.corrections import Review
from funduscope.exporters.image_files import write_image_files
from funduscope.exporters.lesion_rows import get_image_properties, get_lesion_properties
from funduscope.exporters.stored_results import OutputSummary, StoredResults

DEFAULT_DESTINATION = "geojson"
GEOJSON_FORMAT = 1
_SUFFIX = ".geojson"
_SIGNATURE = b'{"type":"FeatureCollection","funduscope":'


def write_export(results: StoredResults, destination: Path) -> OutputSummary:
    """Write `<image>.geojson` for each result to the directory `destination`."""

    def build_files(image_name: str, analysis: Analysis, review: Review | None) -> dict[str, bytes]:
        text = json.dumps(build_geojson(image_name, analysis, review), separators=(",", ":"))
        return {_SUFFIX: text.encode()}

    def is_own_content(content: bytes) -> bool:
        return content.startswith(_SIGNATURE)

    return write_image_files(results, destination, build_files, (_SUFFIX,), is_own_content)


def build_geojson(image: str, analysis: Analysis, review: Review | None) -> dict[str, Any]:
    """Return lesions, landmarks and vessels in image coordinates; pixel centres are integers."""
    landmarks = analysis.findings.landmarks
    features = [
        (trace_geometry(lesion.region), get_lesion_properties(lesion, analysis))
        for lesion in analysis.lesions
    ]
    if disc := landmarks.disc:
        centre = {"type": "Point", "coordinates": [disc.x, disc.y]}
        geometry = trace_geometry(landmarks.disc_region) if landmarks.disc_region else centre
        features.append((geometry, {"kind": DISC, "diameter_px": disc.diameter_px}))
    if fovea := landmarks.fovea:
        features.append(({"type": "Point", "coordinates": [fovea.x, fovea.y]}, {"kind": "fovea"}))
    if (tree := analysis.findings.vessel_tree) and tree.is_vein is not None:
        subtrees = {layer: tree.select_layer(layer) for layer in (ARTERIES, VEINS)}
        features += [
            _build_centre_lines(subtree, layer)
            for layer, subtree in subtrees.items()
            if subtree.segments
        ]
    return {
        "type": "FeatureCollection",
        "funduscope": {
            "format": GEOJSON_FORMAT,
            "notice": RESEARCH_NOTICE,
            **get_image_properties(image, analysis, review),
            "width": analysis.shape[1],
            "height": analysis.shape[0],
            "assessed": analysis.findings.kinds,
        },
        "features": [
            {
                "type": "Feature",
                "geometry": geometry,
                "properties": _add_qupath_properties(properties),
            }
            for geometry, properties in features
        ],
    }


def _add_qupath_properties(properties: dict[str, Any]) -> dict[str, Any]:
    """QuPath reads only these keys, and only numbers in `measurements`."""
    kind = properties["kind"]
    return properties | {
        "objectType": "annotation",
        "classification": {"name": kind, "color": LAYER_COLOURS.get(kind, LAYER_COLOURS[DISC])},
        "measurements": {
            name: float(value)
            for name, value in properties.items()
            if isinstance(value, int | float)
        },
    }


def _build_centre_lines(tree: VesselTree, layer: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the geometry and properties of one feature with all segments of `tree`."""
    segments, widths = tree.segments, tree.widths.astype(object)
    widths[np.isnan(tree.widths)] = None
    coordinates = [points.tolist() for points in segments.split_values(segments.points)]
    widths_px = [values.tolist() for values in segments.split_values(widths)]
    return {"type": "MultiLineString", "coordinates": coordinates}, {
        "kind": layer,
        "widths_px": widths_px,
    }


def trace_geometry(region: RegionMask) -> dict[str, Any]:
    """Trace `region` along pixel edges, so that the geometry's area equals its pixel count."""
    # 4-connectivity, because a GeoJSON ring must not self-intersect at a shared pixel corner.
    label_count, labels = cv2.connectedComponents(region.mask.view(np.uint8), connectivity=4)
    polygons = [list(_trace_rings(labels == label, region)) for label in range(1, label_count)]
    if len(polygons) == 1:
        return {"type": "Polygon", "coordinates": polygons[0]}
    return {"type": "MultiPolygon", "coordinates": polygons}


def _trace_rings(mask: np.ndarray, region: RegionMask) -> Iterator[list[list[float]]]:
    """Yield the exterior ring (positive signed area), then the holes (negative signed area)."""
    # After 2× upsampling, each contour pixel maps to exactly one corner of an original pixel.
    upsampled = mask.repeat(2, axis=0).repeat(2, axis=1).view(np.uint8)
    contours, _ = cv2.findContours(upsampled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    for contour in contours:
        corners = (contour[::-1, 0] + 1) // 2 + (region.left - 0.5, region.top - 0.5)
        ring = corners[(corners != np.roll(corners, 1, axis=0)).any(axis=1)].tolist()
        yield [*ring, ring[0]]
