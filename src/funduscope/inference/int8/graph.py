"""Partition of a quantized ONNX graph into steps for these kernels, and a remainder."""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

from funduscope.inference.int8 import feature_map
from funduscope.inference.int8.convolution import Addition, Convolution, Window, split_float_weights
from funduscope.inference.int8.feature_map import Quantization

_NEAREST_RESIZE = {
    "mode": b"nearest",
    "nearest_mode": b"floor",
    "coordinate_transformation_mode": b"asymmetric",
}


class Step(NamedTuple):
    function: Callable[..., Any]  # takes the tensors `inputs`, and a thread count
    inputs: tuple[str, ...]
    output: str


@dataclass(frozen=True)
class PartitionedGraph:
    """A graph whose `steps` run first, and whose other nodes are left to ONNX Runtime."""

    input_name: str
    output_names: tuple[str, ...]
    steps: tuple[Step, ...]
    remainder: bytes | None  # an ONNX model whose inputs are `input_name` and outputs of `steps`

    def run_steps(
        self, batch: np.ndarray, names: Collection[str], thread_count: int
    ) -> dict[str, np.ndarray]:
        """Return the tensors `names` in ONNX's layout, running only the steps that they need."""
        needed_names, schedule = set(names), []
        for step in reversed(self.steps):
            if step.output in needed_names:
                schedule.append((step, set(step.inputs) - needed_names))
                needed_names.update(step.inputs)
        tensors: dict[str, Any] = {self.input_name: batch}
        for (function, inputs, output), last_used_names in reversed(schedule):
            tensors[output] = function(*(tensors[name] for name in inputs), thread_count)
            for name in last_used_names:
                del tensors[name]
        return {name: feature_map.to_channels_first(tensor) for name, tensor in tensors.items()}


def partition_graph(content: bytes) -> PartitionedGraph | None:
    """Partition a serialized ONNX model; `None` unless the steps compute its first output."""
    model = onnx.load_model_from_string(content)
    matcher = _StepMatcher(model.graph)
    steps = matcher.match_steps()
    output_names = tuple(output.name for output in model.graph.output)
    if output_names[0] not in matcher.tensor_types:
        return None
    input_name = model.graph.input[0].name
    return PartitionedGraph(
        input_name, output_names, tuple(steps), _extract_remainder(model, matcher)
    )


def _extract_remainder(model: onnx.ModelProto, matcher: _StepMatcher) -> bytes | None:
    graph, tensor_types = model.graph, matcher.tensor_types
    outputs = [output for output in graph.output if output.name not in tensor_types]
    if not outputs:
        return None
    needed_names, nodes = {output.name for output in outputs}, []
    for node in reversed(graph.node):
        if needed_names.intersection(node.output).difference(tensor_types):
            nodes.append(node)
            needed_names.update(node.input)
    inputs = [value for value in graph.input if value.name in needed_names] + [
        helper.make_tensor_value_info(name, tensor_type, [None] * 4)
        for name, tensor_type in tensor_types.items()
        if name in needed_names
    ]
    initializers = [tensor for tensor in graph.initializer if tensor.name in needed_names]
    remainder = helper.make_graph(nodes[::-1], graph.name, inputs, outputs, initializers)
    return helper.make_model(
        remainder, ir_version=model.ir_version, opset_imports=model.opset_import
    ).SerializeToString()


def _require(condition: object) -> None:
    if not condition:
        raise ValueError("The node is not supported.")


class _Channels(NamedTuple):
    size: int  # without padding
    depth: int  # the last dimension of the map's buffer


class _StepMatcher:
    """Matches DequantizeLinear -> operator -> QuantizeLinear groups, from the input onward."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self._graph = graph
        self._constants = {tensor.name: tensor for tensor in graph.initializer}
        self._producers = {name: node for node in graph.node for name in node.output}
        self._consumers = defaultdict(list)
        for node in graph.node:
            for name in node.input:
                self._consumers[name].append(node)
        self._channels: dict[str, _Channels] = {}  # of each uint8 step output
        self._steps: list[Step] = []
        self.tensor_types: dict[str, int] = {}  # step output -> ONNX element type

    def match_steps(self) -> list[Step]:
        matchers = {
            "Transpose": self._match_input,
            "Conv": self._match_convolution,
            "Add": self._match_addition,
            "MaxPool": self._match_pooling,
            "Resize": self._match_upsampling,
            "DepthToSpace": self._match_pixel_shuffle,
        }
        for node in self._graph.node:
            if node.op_type in matchers and not node.domain:
                attributes = {
                    item.name: helper.get_attribute_value(item) for item in node.attribute
                }
                try:
                    step = matchers[node.op_type](node, attributes)
                except ValueError:  # this node, and all that depends on it, is in the remainder
                    continue
                is_quantized = step.output in self._channels
                self.tensor_types[step.output] = (
                    onnx.TensorProto.UINT8 if is_quantized else onnx.TensorProto.FLOAT
                )
                self._steps.append(step)
        return self._steps

    def _match_input(self, node: NodeProto, attributes: dict[str, Any]) -> Step:
        image = self._graph.input[0]
        _require(node.input[0] == image.name and attributes.get("perm") == [0, 3, 1, 2])
        output, quantization = self._get_quantized_output(node)
        _require(depth := image.type.tensor_type.shape.dim[3].dim_value)
        self._channels[output] = _Channels(depth, depth)
        return Step(partial(feature_map.quantize_images, quantization), (image.name,), output)

    def _match_convolution(self, node: NodeProto, attributes: dict[str, Any]) -> Step:
        source, (source_scale, source_zero_point) = self._get_quantized_input(node.input[0])
        window, channels = _read_window(attributes), self._channels[source]
        _require(attributes.get("group", 1) == 1)
        zero_point, has_bias = None, len(node.input) > 2
        if node.input[1] in self._constants:
            biases = self._get_constant(node.input[2]) if has_bias else np.zeros(1)
            weights, biases, scales = split_float_weights(
                self._get_constant(node.input[1]) * source_scale, biases
            )
            output = node.output[0]
        else:
            output, (scale, zero_point) = self._get_quantized_output(node)
            weights, weight_scales = self._get_quantized_constant(node.input[1], np.int8)
            scales, biases = source_scale * weight_scales / scale, np.zeros(1, np.int32)
            if has_bias:
                biases, bias_scales = self._get_quantized_constant(node.input[2], np.int32)
                _require(np.allclose(bias_scales, source_scale * weight_scales, 1e-5, 0))
        zero_points = source_zero_point, zero_point
        _require(weights.shape[1] == channels.size)
        shuffles = (item for item in self._consumers[output] if item.op_type == "DepthToSpace")
        factor = next((helper.get_node_attr_value(item, "blocksize") for item in shuffles), 1)
        convolution = Convolution(
            weights, biases, scales, window, channels.depth, zero_points, factor
        )
        if zero_point is not None:
            self._channels[output] = _Channels(len(weights), convolution.output_depth)
        return Step(convolution, (source,), output)

    def _match_addition(self, node: NodeProto, _attributes: dict[str, Any]) -> Step:
        sources, quantizations = zip(*map(self._get_quantized_input, node.input), strict=True)
        output, quantization = self._get_quantized_output(node)
        _require(len(sources) == 2 and self._channels[sources[0]] == self._channels[sources[1]])
        # The sum is computed by the later convolution, whose own step then usually does not run.
        for function, inputs, name in reversed(self._steps):
            if name in sources and isinstance(function, Convolution):
                is_addend_first = name == sources[1]
                addition = Addition.from_quantizations(
                    quantizations[0], quantizations[1], quantization, is_addend_first
                )
                self._channels[output] = self._channels[name]
                addend = sources[0 if is_addend_first else 1]
                return Step(partial(function.convolve_and_add, addition), (*inputs, addend), output)
        raise ValueError("Neither operand is a convolution's output.")

    def _match_pooling(self, node: NodeProto, attributes: dict[str, Any]) -> Step:
        size, stride, padding, dilation = _read_window(attributes)
        _require(dilation == 1 and not attributes.get("ceil_mode") and len(node.output) == 1)
        _require(stride > 0 and 0 <= padding < min(size, feature_map.MARGIN))
        if self._is_float_step(node.input[0]) and (stride, padding) == (size, 0):
            return Step(partial(feature_map.pool_logits, size), (node.input[0],), node.output[0])
        return self._match_selection(node, partial(feature_map.pool_maximum, size, stride, padding))

    def _match_upsampling(self, node: NodeProto, attributes: dict[str, Any]) -> Step:
        _require(len(node.input) == 3 and "axes" not in attributes)
        _require(all(attributes.get(name) == value for name, value in _NEAREST_RESIZE.items()))
        factors = self._get_constant(node.input[2]).tolist()
        factor = int(factors[-1])
        _require(factor > 0 and factors == [1, 1, factor, factor])
        return self._match_selection(node, partial(feature_map.upsample_map, factor))

    def _match_selection(self, node: NodeProto, function: Callable[..., Any]) -> Step:
        """Match an operator that copies values, and so keeps their quantization."""
        source, source_quantization = self._get_quantized_input(node.input[0])
        output, quantization = self._get_quantized_output(node)
        _require(quantization == source_quantization)
        self._channels[output] = self._channels[source]
        return Step(function, (source,), output)

    def _match_pixel_shuffle(self, node: NodeProto, attributes: dict[str, Any]) -> Step:
        _require(self._is_float_step(node.input[0]) and attributes.get("mode") == b"CRD")
        function = partial(feature_map.shuffle_logits, attributes["blocksize"])
        return Step(function, (node.input[0],), node.output[0])

    def _is_float_step(self, name: str) -> bool:
        return self.tensor_types.get(name) == onnx.TensorProto.FLOAT

    def _get_constant(self, name: str) -> np.ndarray:
        _require(name in self._constants and not self._constants[name].external_data)
        return numpy_helper.to_array(self._constants[name])

    def _get_dequantizer(self, name: str) -> NodeProto:
        _require(name in self._producers and self._producers[name].op_type == "DequantizeLinear")
        return self._producers[name]

    def _get_quantized_constant(self, name: str, dtype: type) -> tuple[np.ndarray, np.ndarray]:
        """Return the integers of a symmetric constant, and its scales along the first axis."""
        node = self._get_dequantizer(name)
        values, scales, *zero_points = map(self._get_constant, node.input)
        is_first_axis = [(item.name, item.i) for item in node.attribute] == [("axis", 0)]
        _require(values.dtype == dtype and not np.any(zero_points))
        _require(scales.size == 1 or is_first_axis)
        return values, scales.ravel()

    def _get_quantized_input(self, name: str) -> tuple[str, Quantization]:
        node = self._get_dequantizer(name)
        _require(node.input[0] in self._channels)
        return node.input[0], self._read_quantization(node)

    def _get_quantized_output(self, node: NodeProto) -> tuple[str, Quantization]:
        consumers = self._consumers[node.output[0]]
        _require([consumer.op_type for consumer in consumers] == ["QuantizeLinear"])
        return consumers[0].output[0], self._read_quantization(consumers[0])

    def _read_quantization(self, node: NodeProto) -> Quantization:
        _require(len(node.input) == 3)
        scale, zero_point = map(self._get_constant, node.input[1:])
        _require(scale.size == 1 and zero_point.dtype == np.uint8)
        return Quantization(np.float32(scale.item()), zero_point.item())


def _read_window(attributes: dict[str, Any]) -> Window:
    _require("kernel_shape" in attributes and attributes.get("auto_pad", b"NOTSET") == b"NOTSET")
    defaults = {"kernel_shape": 1, "strides": 1, "pads": 0, "dilations": 1}
    values = [set(attributes.get(name, [default])) for name, default in defaults.items()]
    _require(all(len(axis_values) == 1 for axis_values in values))
    return Window(*(axis_values.pop() for axis_values in values))
