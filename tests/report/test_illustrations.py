import numpy as np
import pytest

from funduscope.report.illustrations import _draw_labels


def count_label_pixels(*labels):
    image = np.full((200, 200, 3), (200, 100, 0), np.uint8)
    _draw_labels(image, labels, 720)
    return np.count_nonzero(image[..., 0] == image[..., 2])  # black, white or grey


def test_labels_of_adjacent_lesions_do_not_overlap():
    labels = [("D", 100, 100), ("G", 102, 101), ("A", 99, 100)]
    assert count_label_pixels(*labels) == sum(map(count_label_pixels, labels))


@pytest.mark.parametrize("point", [(0, 0), (199, 0), (199, 199)])
def test_label_stays_inside_the_image(point):
    assert count_label_pixels(("NV", *point)) == count_label_pixels(("NV", 100, 100))
