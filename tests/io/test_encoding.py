import io

import cv2
import numpy as np
import pytest
from PIL import Image

from funduscope.io.encoding import encode_grayscale_png


@pytest.mark.parametrize("shape", [(1, 1), (5, 8), (33, 61)])
@pytest.mark.parametrize("dtype", [bool, np.uint8])
def test_grayscale_png_round_trips_through_pillow_and_opencv(shape, dtype):
    values = np.random.default_rng(0).integers(0, 256, shape[::-1], np.uint8).T
    image = values > 127 if dtype is bool else values
    content = encode_grayscale_png(image)
    Image.open(io.BytesIO(content)).verify()
    decoded = np.asarray(Image.open(io.BytesIO(content)))
    assert decoded.dtype == dtype
    np.testing.assert_array_equal(decoded, image)
    decoded = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    np.testing.assert_array_equal(decoded, image * 255 if dtype is bool else image)
