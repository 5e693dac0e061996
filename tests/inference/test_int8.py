import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

from funduscope.inference.int8.codegen import is_host_supported
from funduscope.inference.int8.graph import partition_graph
from funduscope.inference.model_store import BUNDLED_MODELS_DIRECTORY
from funduscope.inference.onnx_session import OnnxNetwork

pytestmark = pytest.mark.skipif(not is_host_supported(), reason="this CPU uses ONNX Runtime alone")


class GraphBuilder:
    """Builds a graph in the format of ONNX Runtime's static quantizer."""

    def __init__(self):
        self.rng = np.random.default_rng(0)
        self.nodes, self.constants, self.quantizations = [], [], {}
        self.image = self.quantize(self.add_node("Transpose", "image", perm=[0, 3, 1, 2]))

    def add_node(self, operator, *inputs, **attributes):
        names = [item if isinstance(item, str) else self.add_constant(item) for item in inputs]
        output = f"node{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def add_constant(self, value):
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def quantize(self, name, scale=1 / 32, zero_point=113):
        parameters = [*map(self.add_constant, (np.float32(scale), np.uint8(zero_point)))]
        quantized = self.add_node("QuantizeLinear", name, *parameters)
        output = self.add_node("DequantizeLinear", quantized, *parameters)
        self.quantizations[output] = scale, zero_point
        return output

    def convolve(self, source, shape, stride=1, dilation=1, weights=None, **attributes):
        if weights is None:
            weights = self.rng.integers(-64, 65, shape)
        scales = np.float32(self.rng.uniform(0.5, 1, shape[0]) / np.linalg.norm(weights[0]))
        biases = self.rng.integers(-999, 999, shape[0], np.int32)
        bias_scales = scales * np.float32(self.quantizations[source][0])
        constants = [
            self.add_node("DequantizeLinear", *pair, np.zeros(shape[0], pair[0].dtype), axis=0)
            for pair in [(weights.astype(np.int8), scales), (biases, bias_scales)]
        ]
        geometry = {"strides": [stride] * 2, "dilations": [dilation] * 2, "kernel_shape": shape[2:]}
        geometry["pads"] = [shape[2] // 2 * dilation] * 4
        return self.add_node("Conv", source, *constants, **geometry | attributes)

    def serialize(self, *outputs):
        """The graph returns the uint8 values of `outputs`, which are results of `quantize`."""
        image = helper.make_tensor_value_info("image", TensorProto.FLOAT, [None, None, None, 3])
        producers = {node.output[0]: node for node in self.nodes}
        values = [
            helper.make_tensor_value_info(producers[name].input[0], TensorProto.UINT8, None)
            for name in outputs
        ]
        graph = helper.make_graph(self.nodes, "test", [image], values, self.constants)
        model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])
        return model.SerializeToString()


def make_batch(*shape):
    return np.random.default_rng(1).normal(0, 1.5, (*shape, 3)).astype(np.float32)


def run_both(content, batch, directory):
    """Return the outputs of `OnnxNetwork`, and of ONNX Runtime alone."""
    (path := directory / "model.onnx").write_bytes(content)
    expected = onnxruntime.InferenceSession(content).run(None, {"image": batch})
    return OnnxNetwork(path).compute_outputs(batch), expected


@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 37, 50), (1, 64, 3)])
@pytest.mark.parametrize(
    ("size", "stride", "dilation"),
    [(3, 1, 1), (3, 1, 2), (3, 1, 4), (3, 2, 1), (1, 1, 1), (1, 2, 1), (7, 2, 1)],
)
def test_convolutions_equal_onnx_runtime(tmp_path, shape, size, stride, dilation):
    builder = GraphBuilder()
    first = builder.quantize(builder.convolve(builder.image, (24, 3, size, size), stride, dilation))
    second = builder.convolve(first, (40, 24, size, size), stride, dilation)
    content = builder.serialize(builder.quantize(second, 1 / 40, 7))
    assert len(partition_graph(content).steps) == 3
    (actual,), (expected,) = run_both(content, make_batch(*shape), tmp_path)
    assert np.ptp(expected) > 1
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("channel_count", [224, 256])  # sums just below and above 2²⁵
@pytest.mark.parametrize("weight", [-64, 64])
def test_the_largest_sums_do_not_overflow(tmp_path, channel_count, weight):
    builder = GraphBuilder()
    shape = channel_count, 3, 1, 1
    saturated = builder.quantize(
        builder.convolve(builder.image, shape, weights=np.ones(shape)), 1 / 256, 0
    )
    shape = 16, channel_count, 3, 3
    sums = builder.convolve(saturated, shape, weights=np.full(shape, weight))
    content = builder.serialize(builder.quantize(sums, 0.5, 128))
    (actual,), (expected,) = run_both(content, np.full((1, 9, 9, 3), 4, np.float32), tmp_path)
    assert np.abs(expected - 128.0).max() > 48
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    "attributes",
    [
        {"strides": [5, 5]},
        {"strides": [1, 2]},
        {"pads": [12] * 4},
        {"pads": [0, 1, 1, 2]},
        {"strides": [0, 0]},
        {"dilations": [-1, -1]},
        {"pads": [-1] * 4},
        {"kernel_shape": [5, 5]},
        {"weights": np.full((16, 3, 3, 3), -128)},
    ],
)
def test_unusual_and_invalid_convolutions_get_no_kernel(attributes):
    builder = GraphBuilder()
    output = builder.quantize(builder.convolve(builder.image, (16, 3, 3, 3), **attributes))
    assert partition_graph(builder.serialize(output)) is None


def test_a_truncated_model_is_diagnosed_by_onnx_runtime(tmp_path):
    content = (BUNDLED_MODELS_DIRECTORY / "net" / "landmarks.onnx").read_bytes()
    (tmp_path / "model.onnx").write_bytes(content[: len(content) // 2])
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        OnnxNetwork(tmp_path / "model.onnx")


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("order", [1, -1])
def test_residual_sums_equal_onnx_runtime(tmp_path, size, order):
    builder = GraphBuilder()
    first = builder.quantize(builder.convolve(builder.image, (24, 3, 3, 3)), 0.03, 90)
    second = builder.quantize(builder.convolve(first, (24, 24, size, size)), 0.02, 141)
    total = builder.quantize(builder.add_node("Add", *[first, second][::order]), 0.04, 31)
    content = builder.serialize(total)
    assert len(partition_graph(content).steps) == 4
    np.testing.assert_array_equal(*run_both(content, make_batch(2, 61, 70), tmp_path))


def test_unsupported_nodes_and_their_successors_run_in_onnx_runtime(tmp_path):
    builder = GraphBuilder()
    first = builder.quantize(builder.convolve(builder.image, (32, 3, 3, 3)))
    grouped = builder.quantize(builder.convolve(first, (32, 16, 3, 3), group=2))
    total = builder.quantize(builder.add_node("Add", first, grouped), 0.05, 0)
    content = builder.serialize(first, total)
    assert len(partition_graph(content).steps) == 2
    actual, expected = run_both(content, make_batch(1, 20, 24), tmp_path)
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(
        OnnxNetwork(tmp_path / "model.onnx")(make_batch(1, 20, 24)), actual[0]
    )


@pytest.mark.parametrize("name", ["lesions.onnx", "landmarks.onnx"])
def test_bundled_networks_equal_onnx_runtime(tmp_path, name):
    content = (BUNDLED_MODELS_DIRECTORY / "net" / name).read_bytes()
    graph = partition_graph(content)
    assert len(graph.remainder or b"") < len(content) / 4
    actual, expected = run_both(content, make_batch(2, 96, 160), tmp_path)
    for actual_output, expected_output in zip(actual, expected, strict=True):
        np.testing.assert_allclose(actual_output, expected_output, atol=5e-3)  # the float layer


def test_results_do_not_depend_on_the_thread_count():
    graph = partition_graph((BUNDLED_MODELS_DIRECTORY / "net" / "landmarks.onnx").read_bytes())
    outputs = [graph.run_steps(make_batch(1, 192, 160), graph.output_names, n) for n in (1, 4)]
    np.testing.assert_equal(*outputs)


def test_an_input_with_other_channels_is_rejected():
    network = OnnxNetwork(BUNDLED_MODELS_DIRECTORY / "net" / "landmarks.onnx")
    with pytest.raises(ValueError, match=r"shape \(1, 32, 32, 1\)"):
        network(np.zeros((1, 32, 32, 1), np.float32))
