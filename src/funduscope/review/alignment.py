"""The previous visit's photograph of an eye, registered to the current one, for flickering."""

from collections.abc import Sequence

from funduscope.clinical.aggregation import Visit, is_unread
from funduscope.core.errors import InputError
from funduscope.longitudinal.comparison import compare
from funduscope.longitudinal.visits import iter_eye_pairs, select_counterpart
from funduscope.review.service import ReviewService
from funduscope.review.tiles import DisplayMode, encode_tile


def render_previous_visit(service: ReviewService, image: str, mode: DisplayMode) -> bytes:
    """Return a JPEG of the baseline that `funduscope compare` uses, aligned with the preview.

    Raises:
        InputError: No earlier photograph of this eye can be registered.
    """
    current = service.get_result(image)
    for name in _list_baseline_images(service.find_visits(image), image):
        earlier = service.get_result(name)
        if registration := compare(earlier.automatic, current.automatic).registration:
            shape = current.renderer.make_preview(DisplayMode.COLOUR).shape[:2]
            return encode_tile(registration.warp_image(earlier.renderer.make_preview(mode), shape))
    raise InputError(f"No earlier photograph of this eye can be aligned with {image}.")


def _list_baseline_images(visits: Sequence[Visit], image: str) -> list[str]:
    """Return the earlier images of the eye, starting with the most similar field."""
    names = []
    for before, after in iter_eye_pairs(visits):
        for row in after.images:
            if row["image"] == image and (best := select_counterpart(row, before.images)):
                names += [item["image"] for item in (best, *before.images) if not is_unread(item)]
    return list(dict.fromkeys(names))
