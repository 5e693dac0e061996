import os
import shutil
import signal
from pathlib import Path

import pytest
import skimage.data
from hypothesis import settings
from PIL import Image

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
# A shell's background job ignores SIGINT, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="use every photograph, not a sample")


@pytest.fixture(scope="session")
def data():
    """The directory of real photographs."""
    if "FUNDUSCOPE_DATA" not in os.environ:
        pytest.skip("FUNDUSCOPE_DATA is not set")
    return Path(os.environ["FUNDUSCOPE_DATA"]).resolve()


@pytest.fixture(scope="session")
def retina():
    """scikit-image's photograph of a healthy left eye, 1411 × 1411."""
    rgb = skimage.data.retina()
    rgb.flags.writeable = False
    return rgb


@pytest.fixture(scope="session")
def retina_file(retina, tmp_path_factory):
    path = tmp_path_factory.mktemp("retina") / "retina.png"
    Image.fromarray(retina).save(path, compress_level=1)
    return path


@pytest.fixture(scope="session")
def diseased_file(data):
    """A 12-megapixel training photograph with all four lesions."""
    return data / "IDRiD/A. Segmentation/1. Original Images/a. Training Set/IDRiD_17.jpg"


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (executable := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)
