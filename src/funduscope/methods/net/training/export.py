"""Export from PyTorch to ONNX with INT8 quantization, checked against PyTorch's outputs."""

import logging
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import torch
from onnxruntime import quantization
from torch import Tensor, nn

from funduscope.inference.onnx_session import OnnxNetwork
from funduscope.methods.net.training.networks import LesionNetwork, SegmentationNetwork

_INPUT_NAME = "image"
_MAX_FLOAT_ERROR, _MAX_QUANTIZED_ERROR = 1e-3, 0.1
_CHECKED_EXAMPLE_COUNT = 6


class _ChannelsLastInput(nn.Module):
    """Takes (N, H, W, 3), and returns the outputs that inference uses."""

    def __init__(self, network: SegmentationNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        planes = image.permute(0, 3, 1, 2)
        if isinstance(self.network, LesionNetwork):
            return tuple(self.network(planes, image[:, ::4, ::4, 1])[:4])
        return (self.network(planes),)


class _ExampleReader(quantization.CalibrationDataReader):
    def __init__(self, examples: Sequence[np.ndarray]) -> None:
        self._examples = iter(examples)

    def get_next(self) -> dict[str, np.ndarray] | None:
        example = next(self._examples, None)
        return None if example is None else {_INPUT_NAME: example[None]}


def export_network(
    network: SegmentationNetwork, examples: Sequence[np.ndarray], path: Path
) -> float:
    """Write `network` to `path`, with activation ranges from the (H, W, 3) `examples`.

    Returns:
        The mean difference from PyTorch's probabilities, where either exceeds 0.1.

    Raises:
        RuntimeError: The exported network differs too much from `network`.
    """
    model = _ChannelsLastInput(network).cpu().eval()
    with tempfile.TemporaryDirectory() as directory, _suppress_exporter_warnings():
        float_path = Path(directory) / "float.onnx"
        _write_float_graph(model, float_path)
        _measure_error(model, float_path, [examples[0][:256, :256]], _MAX_FLOAT_ERROR)
        _quantize_graph(float_path, examples, path)
    return _measure_error(model, path, examples[:_CHECKED_EXAMPLE_COUNT], _MAX_QUANTIZED_ERROR)


@contextmanager
def _suppress_exporter_warnings() -> Iterator[None]:
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)


def _write_float_graph(model: nn.Module, path: Path) -> None:
    batch, rows, columns = map(torch.export.Dim, ("batch", "rows", "columns"))
    torch.onnx.export(
        model,
        (torch.zeros(2, 128, 160, 3),),
        path,
        input_names=[_INPUT_NAME],
        dynamic_shapes=({0: batch, 1: 32 * rows, 2: 32 * columns},),
        external_data=False,
        opset_version=18,
        verbose=False,
    )
    graph = onnx.load(path)
    for node in graph.graph.node:
        del node.metadata_props[:]  # stack traces, with local paths
    del graph.graph.metadata_props[:], graph.graph.value_info[:]
    onnx.save(onnx.shape_inference.infer_shapes(graph), path)


def _quantize_graph(float_path: Path, examples: Sequence[np.ndarray], path: Path) -> None:
    nodes = onnx.load(float_path).graph.node
    # 8-bit logits would rank pixels too coarsely.
    float_nodes = [node.name for node in nodes if "network.head.weight" in node.input]
    quantization.quantize_static(
        float_path,
        path,
        _ExampleReader(examples),
        per_channel=True,
        reduce_range=True,  # with 8-bit weights, processors without VNNI overflow
        activation_type=quantization.QuantType.QUInt8,
        op_types_to_quantize=["Conv", "Add", "Relu", "MaxPool", "Resize"],
        nodes_to_exclude=float_nodes,
    )


def _measure_error(
    model: nn.Module, path: Path, examples: Sequence[np.ndarray], max_error: float
) -> float:
    network, differences = OnnxNetwork(path), []
    for example in examples:
        batch = np.ascontiguousarray(example[None])
        with torch.no_grad():
            expected = model(torch.from_numpy(batch))[0].sigmoid()
        actual = torch.from_numpy(network(batch)).sigmoid()
        maximum = torch.maximum(expected, actual)
        differences.append((expected - actual).abs()[maximum >= min(0.1, float(maximum.max()))])
    error = float(torch.cat(differences).mean())
    if not error <= max_error:
        raise RuntimeError(f"{path.name} differs from PyTorch by {error:.3g}, above {max_error}.")
    return error
