"""Previews, tiles and the aligned previous visit over HTTP."""

import io

import numpy as np
import pytest
from api_helpers import (
    Client,
)
from change_helpers import make_visit_images
from cohort_helpers import run_stub, write_manifest
from PIL import Image

from funduscope.batch.jobs import DEFAULT_PARTS


def test_previous_visit_is_aligned_with_the_current_one(create_service, tmp_path):
    before, after = make_visit_images()
    for name, rgb in (("1.png", before), ("2.png", after)):
        Image.fromarray(rgb).resize((700, 700)).save(tmp_path / name)
    lines = "1.png,A,2025", "2.png,A,2026"
    manifest = write_manifest(tmp_path / "manifest.csv", *lines, header="image,patient,visit")
    run_stub(
        [tmp_path / "1.png", tmp_path / "2.png"],
        tmp_path / "out",
        {"parts": DEFAULT_PARTS},
        manifest=manifest,
    )
    client = Client(create_service(tmp_path / "out"))

    def get_centre(path, image):
        content = client.get(path, params={"image": image, "mode": "red_free"}).content
        return np.asarray(Image.open(io.BytesIO(content)).convert("L"))[200:500, 200:500].ravel()

    current = get_centre("api/preview", "2.png")
    assert np.corrcoef(current, get_centre("api/aligned", "2.png"))[0, 1] > 0.9
    assert np.corrcoef(current, get_centre("api/preview", "1.png"))[0, 1] < 0.7
    assert client.get("api/aligned", params={"image": "1.png", "mode": "colour"}).status_code == 400


@pytest.mark.parametrize("mode", ["colour", "red_free", "enhanced"])
def test_tiles_match_the_preview(client, mode):
    def get_image(path, **query):
        response = client.get(path, params={"image": "eye.jpg", "mode": mode, **query})
        return np.asarray(Image.open(io.BytesIO(response.content)), float)

    preview, tile = get_image("api/preview"), get_image("api/tile", column=1, row=0)
    assert preview.std() > 10
    assert np.abs(preview[:512, 512:] - tile).mean() < 0.5


def test_red_free_view_amplifies_a_red_lesion(client):
    def measure_contrast(mode):
        response = client.get("api/preview", params={"image": "eye.jpg", "mode": mode})
        green = np.asarray(Image.open(io.BytesIO(response.content)).convert("RGB"), float)[..., 1]
        return np.median(green[400:440, 540:580]) - green[420, 560]

    assert measure_contrast("red_free") > 2 * measure_contrast("colour") > 0
