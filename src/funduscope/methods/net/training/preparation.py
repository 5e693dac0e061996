"""Write labelled photographs as square canvases, so that training reads small files."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from funduscope.core.geometry import crop_with_padding
from funduscope.core.image_scores import GRADE_OUTPUTS, LASER_SCARS
from funduscope.core.layers import ARTERIES, DISC, VEINS
from funduscope.core.threads import map_in_threads
from funduscope.datasets.samples import MAX_QUALITY_SCORE, Sample
from funduscope.io.photograph import read_photograph
from funduscope.methods.net.outputs import DIAMETER, OUTPUT_LAYERS
from funduscope.methods.net.training.records import CanvasPoint, Record
from funduscope.preprocessing.field_detection import detect_field
from funduscope.preprocessing.resampling import ResampledImage

_MASKED_DIAMETER = 1600  # leaves detail for zooming in on images with masks


def prepare_records(samples: Sequence[Sample], directory: Path) -> list[Record]:
    directory.mkdir(parents=True, exist_ok=True)
    jobs = [(sample, directory / f"{index}.jpg") for index, sample in enumerate(samples)]
    return list(map_in_threads(lambda job: _prepare_record(*job), jobs))


def get_image_labels(sample: Sample) -> dict[str, float]:
    """Return the targets in 0..1 of the image outputs that `sample` has labels for."""
    grade = 0 if sample.has_dr is False else sample.grade
    labels: dict[str, float | None] = {
        GRADE_OUTPUTS[0]: sample.has_dr,
        LASER_SCARS: False if grade == 0 and sample.laser_scars is None else sample.laser_scars,
        "good_quality": sample.good_quality,
        "clarity": sample.clarity and sample.clarity / MAX_QUALITY_SCORE,
        "artifact": sample.artifact and sample.artifact / MAX_QUALITY_SCORE,
    }
    if grade is not None:
        labels |= {name: grade >= level for level, name in enumerate(GRADE_OUTPUTS, 1)}
    return {name: float(value) for name, value in labels.items() if value is not None}


def _prepare_record(sample: Sample, path: Path) -> Record:
    rgb = read_photograph(sample.image).rgb
    fov = detect_field(rgb)
    has_masks = any(map(sample.has_mask, OUTPUT_LAYERS))
    size = min(_MASKED_DIAMETER if has_masks else DIAMETER, round(fov.diameter))
    image = ResampledImage.from_image(rgb, size, fov)
    frame = image.frame
    left, top = (
        round(centre - (size - 1) / 2) for centre in frame.to_frame_coordinates(fov.x, fov.y)
    )

    def to_canvas(array: np.ndarray) -> Image.Image:
        return Image.fromarray(crop_with_padding(array, left, top, size, size))

    def locate_point(x: float, y: float) -> CanvasPoint:
        return 2 * (x - left) / size - 1, 2 * (y - top) / size - 1

    disc, fovea = (
        locate_point(*np.add(frame.to_frame_coordinates(*point), 0.5).tolist()) if point else None
        for point in (sample.disc, sample.fovea)
    )
    record = Record(
        path,
        sample.dataset,
        (*locate_point(0, 0), *locate_point(*frame.shape[::-1])),
        mask_layers=tuple(filter(sample.has_mask, (*OUTPUT_LAYERS, DISC, ARTERIES, VEINS))),
        absent_layers=sample.get_absent_kinds(),
        labels=get_image_labels(sample),
        eye_id=f"{sample.group} {sample.eye}" if sample.patient and sample.eye else None,
        disc=disc,
        fovea=fovea,
    )
    to_canvas(image.rgb).save(path, quality=95 if has_masks else 88, subsampling=0, optimize=True)
    for layer in record.mask_layers:
        coverage = frame.resample_mask_to_frame(sample.read_mask(layer, rgb.shape[:2]))
        to_canvas(coverage).save(record.get_mask_path(layer))
    return record
