import dataclasses
import io
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import funduscope
from funduscope.core.layers import LAYERS, LESION_LAYERS
from funduscope.inference.model_store import BUNDLED_MODELS_DIRECTORY
from funduscope.methods import METHODS


@pytest.fixture(scope="module")
def analysis(retina):
    return funduscope.analyze(retina)


def test_the_default_method_gives_every_layer_at_the_photographs_size(analysis):
    assert tuple(analysis.masks) == LAYERS
    assert tuple(analysis.probabilities) == LESION_LAYERS
    for mask in analysis.masks.values():
        assert (mask.shape, mask.dtype) == ((1411, 1411), bool)
    for probability in analysis.probabilities.values():
        assert (probability.shape, probability.dtype) == ((1411, 1411), np.float32)
        assert 0 <= probability.min() <= probability.max() <= 1


def test_a_healthy_eye_is_cleared(analysis):
    assert (analysis.eye, analysis.has_red_lesions) == ("left", False)
    assert (analysis.screening.referable, analysis.screening.min_grade) == (False, 0)
    assert 0.05 < analysis.measurements["vessel_density"] < 0.2


def test_notebook_representation_is_the_overlay(analysis):
    assert Image.open(io.BytesIO(analysis._repr_jpeg_())).size == analysis.overlay().size


def test_every_kind_of_source_gives_the_same_result_from_threads(analysis, retina, retina_file):
    sources = [retina_file, str(retina_file), Image.fromarray(retina), retina]
    with ThreadPoolExecutor(4) as pool:
        for other in pool.map(funduscope.analyze, sources):
            assert other.measurements == analysis.measurements


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "magic"}, "got 'magic'"),
        ({"model": "nowhere"}, "no such model directory"),
        ({"model": BUNDLED_MODELS_DIRECTORY / "ers"}, "--method ers"),
        ({"pixel_size_mm": -1}, "millimetres, got -1"),
        ({"device": "abacus"}, "no device 'abacus'"),
    ],
)
def test_invalid_argument_error_names_the_cause(retina, options, message):
    with pytest.raises(funduscope.InputError, match=message):
        funduscope.analyze(retina, **options)


def test_analysis_needs_no_pytorch(retina_file):
    script = (
        "import sys, funduscope; funduscope.analyze(sys.argv[1]); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script, retina_file]).returncode == 0


def test_an_analysis_is_freed_without_the_garbage_collector(analysis):
    copy = dataclasses.replace(analysis)
    assert copy.masks["field"].any()
    assert "hemorrhages" in copy.probabilities
    reference = weakref.ref(copy)
    del copy
    assert reference() is None


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("shape", [(16, 16), (16, 1400), (1400, 20)])
def test_a_narrow_crop_is_ungradable_by_every_method(retina, method, shape):
    top, left = ((1411 - side) // 2 for side in shape)
    result = funduscope.analyze(retina[top : top + shape[0], left : left + shape[1]], method=method)
    assert not result.quality.gradable
    assert all(mask.shape == shape for mask in result.masks.values())
    assert result.overlay().size == shape[::-1]
