import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import MagicMock

import onnxruntime
import pytest

from funduscope.core.errors import InputError
from funduscope.inference.model_store import BUNDLED_MODELS_DIRECTORY
from funduscope.inference.onnx_session import OnnxNetwork

MODEL_PATH = BUNDLED_MODELS_DIRECTORY / "isri" / "vessels.onnx"
GPU_PROVIDERS = ["CUDAExecutionProvider", "CoreMLExecutionProvider", "DmlExecutionProvider"]


@pytest.fixture
def session(monkeypatch):
    """Mock an ONNX Runtime build that lists every GPU provider."""
    mock_session = MagicMock()
    providers = [*GPU_PROVIDERS, "CPUExecutionProvider"]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: providers)
    monkeypatch.setattr(onnxruntime, "InferenceSession", MagicMock(return_value=mock_session))
    return mock_session


def test_fallback_to_the_cpu_is_an_error(session):
    session.get_providers.return_value = ["CPUExecutionProvider"]
    with pytest.raises(InputError, match="'cuda' failed to initialize"):
        OnnxNetwork(MODEL_PATH, "cuda")


def test_coreml_is_rejected(session):
    with pytest.raises(InputError, match=r"no device 'coreml'.*cpu, cuda, directml"):
        OnnxNetwork(MODEL_PATH, "coreml")


def test_directml_runs_never_overlap_across_sessions(session):
    active_batches, concurrency = set(), []

    def run(_output_names, inputs):
        (batch,) = inputs.values()
        active_batches.add(batch)
        time.sleep(0.01)
        concurrency.append(len(active_batches))
        active_batches.remove(batch)
        return [batch]

    session.get_providers.return_value = ["DmlExecutionProvider", "CPUExecutionProvider"]
    session.run = run
    networks = [OnnxNetwork(MODEL_PATH, "directml") for _ in range(2)]
    with ThreadPoolExecutor(4) as executor:
        outputs = list(executor.map(lambda index: networks[index % 2](index), range(8)))
    assert outputs == list(range(8))
    assert max(concurrency) == 1
