import pytest
from cohort_helpers import install_stub_pipeline, write_stub_image


@pytest.fixture
def stub_pipeline(monkeypatch):
    install_stub_pipeline(monkeypatch)


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def inbox(tmp_path, stub_pipeline):
    """Patient A is healthy. Patient B's left eye has a healthy and a referable image."""
    for name in ("A_L.png", "A_R.png", "B_L.png", "B_R.png"):
        write_stub_image(tmp_path / "in" / name)
    write_stub_image(tmp_path / "in/extra/B_L2.png", "referable")
    return tmp_path / "in"
