"""Inference with an ONNX model."""

import logging
import platform
import threading
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from funduscope.core.errors import InputError
from funduscope.core.threads import get_thread_count, run_concurrently

if TYPE_CHECKING:
    from funduscope.inference.int8.graph import PartitionedGraph

logger = logging.getLogger(__name__)

_PROVIDERS = {
    "cpu": "CPUExecutionProvider",
    "cuda": "CUDAExecutionProvider",
    "directml": "DmlExecutionProvider",
}
_X86_MACHINES = ("x86_64", "amd64")
# DirectML supports one `Run` at a time, and its sessions share a device allocator.
_DIRECTML_LOCK = threading.Lock()


class OnnxNetwork:
    """An ONNX model with one input. Calls are thread-safe.

    On a CPU that `inference.int8` supports, that package runs the quantized layers and ONNX Runtime
    the rest. The thread count is `get_thread_count()` at construction.

    Raises:
        InputError: `path` is missing, or `device` is unknown or cannot be initialized.
    """

    def __init__(self, path: Path, device: str = "cpu") -> None:
        import onnxruntime

        # Covers what ORT_DISABLE_TELEMETRY cannot: Windows event tracing, and a process that
        # imported onnxruntime before this package.
        onnxruntime.disable_telemetry_events()
        provider = _get_provider(device, onnxruntime.get_available_providers())
        if not path.is_file():
            raise InputError(
                f"{path}: file not found. Copy the whole model directory, or train the model again."
            )
        self._thread_count = get_thread_count()
        self._run_lock = _DIRECTML_LOCK if device == "directml" else nullcontext()
        self._graph: PartitionedGraph | None = None
        if device == "cpu":
            try:
                if (graph := _partition_model(path)) and graph.remainder:
                    self._session = _create_session(graph.remainder, device, provider, 1)
                self._graph = graph
            except Exception:  # ONNX Runtime runs an unusual model, and diagnoses an invalid one
                logger.debug("%s cannot be partitioned.", path, exc_info=True)
        if self._graph is None:
            self._session = _create_session(path, device, provider, self._thread_count)

    @property
    def caller_thread_count(self) -> int:
        """How many calls can overlap within the thread limit; ONNX Runtime has its own threads."""
        return self._thread_count if self._graph else 1

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        """Return the first output, skipping if possible the layers that only the others need."""
        if self._graph is None:
            return self.compute_outputs(batch)[0]
        name = self._graph.output_names[0]
        return self._graph.run_steps(batch, [name], self._thread_count)[name]

    def compute_outputs(self, batch: np.ndarray) -> list[np.ndarray]:
        if (graph := self._graph) is None:
            with self._run_lock:
                return self._session.run(None, {self._session.get_inputs()[0].name: batch})
        if graph.remainder is None:
            tensors = graph.run_steps(batch, graph.output_names, self._thread_count)
        else:
            input_names = [value.name for value in self._session.get_inputs()]
            output_names = [value.name for value in self._session.get_outputs()]
            step_names = {*graph.output_names, *input_names}.difference(output_names)
            tensors = graph.run_steps(batch, step_names, self._thread_count)
            outputs = self._session.run(None, {name: tensors[name] for name in input_names})
            tensors.update(zip(output_names, outputs, strict=True))
        return [tensors[name] for name in graph.output_names]


def _partition_model(path: Path) -> PartitionedGraph | None:
    content = path.read_bytes()
    if platform.machine().lower() not in _X86_MACHINES or b"QuantizeLinear" not in content:
        return None
    from funduscope.inference.int8 import codegen, kernels

    if not codegen.is_host_supported():
        return None

    def partition_content() -> PartitionedGraph | None:
        from funduscope.inference.int8.graph import partition_graph

        return partition_graph(content)

    return run_concurrently(kernels.compile_kernels, partition_content)[1]


def _create_session(model: Path | bytes, device: str, provider: str, thread_count: int) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    # Idle threads would otherwise spin on the cores that the next stage needs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.enable_cpu_mem_arena = isinstance(model, Path)  # a remainder's would mostly lie idle
    options.enable_mem_pattern = False  # it caches an allocation plan for every input shape
    providers = list(dict.fromkeys([provider, _PROVIDERS["cpu"]]))
    session = onnxruntime.InferenceSession(model, options, providers=providers)
    # A provider that fails to load is replaced by the CPU provider, without an exception.
    if provider not in session.get_providers():
        raise InputError(
            f"`device` {device!r} failed to initialize ({provider}). Check the GPU driver and "
            "the libraries that ONNX Runtime's log names, or use device 'cpu'."
        )
    session.disable_fallback()
    return session


def _get_provider(device: str, available_providers: list[str]) -> str:
    devices = [name for name, provider in _PROVIDERS.items() if provider in available_providers]
    if device not in devices:
        raise InputError(
            f"ONNX Runtime has no device {device!r} in this build. Use one of: "
            f"{', '.join(devices)}; or install onnxruntime-gpu for 'cuda' or "
            "onnxruntime-directml for 'directml'."
        )
    return _PROVIDERS[device]
