"""Two visits of the sample eye, with painted lesions and a known transform between them."""

from functools import cache

import cv2
import numpy as np
import skimage.data
from factories import BLOOD_GAIN, paint_lesions

MATRIX = cv2.getRotationMatrix2D((690, 720), 24, 0.85)
PERSISTENT_CENTRE, RESOLVED_CENTRE, NEW_CENTRE = (980, 580), (890, 780), (1160, 680)


def map_point(point):
    return MATRIX @ (*point, 1)


@cache
def make_visit_images():
    """The later image is rotated, scaled and has another gamma."""
    retina = paint_lesions(skimage.data.retina(), [([PERSISTENT_CENTRE], 16, BLOOD_GAIN)])
    before = paint_lesions(retina, [([RESOLVED_CENTRE], 3, BLOOD_GAIN)])
    after = paint_lesions(retina, [([NEW_CENTRE], 16, BLOOD_GAIN)])
    table = np.rint(255 * (np.arange(256) / 255) ** 0.8).astype(np.uint8)
    return before, cv2.LUT(cv2.warpAffine(after, MATRIX, after.shape[1::-1]), table)
