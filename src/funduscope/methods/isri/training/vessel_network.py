"""The vessel network of the paper's section 2.2 in PyTorch, and its ONNX export."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn
from torch.nn import functional

from funduscope.methods.isri.vessels import RECEPTIVE_RADIUS

STRIDE = 3  # between the output pixels of `PatchNetwork`
_MARGIN = RECEPTIVE_RADIUS - 1  # around the output pixels, after the first layer


class PatchNetwork(nn.Module):
    """Map (N, 1, 35, 35) patches to the (N, 1, 1, 1) logits of their centre pixels.

    A patch is the paper's 27 × 27 plus the 4-pixel border that the paper zero-pads. A larger input
    is treated as overlapping patches `STRIDE` apart, and gives one logit for each.
    """

    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Conv2d(1, 20, 3)
        self.second = nn.Conv2d(20, 50, 3)
        # A two-class softmax equals a sigmoid of the difference, so one output suffices.
        self.last = nn.Conv2d(50, 1, 3, dilation=3)
        # Not in the paper: a skip connection restores the vessel edges that pooling blurs.
        self.shortcut = nn.Conv2d(20, 1, 1, bias=False)
        # Initialising with zero-mean filters and a negative class prior prevents dead ReLUs.
        parameters = self.state_dict()
        parameters["first.weight"] *= 2
        parameters["first.bias"].zero_()
        parameters["second.weight"].sub_(
            parameters["second.weight"].mean((2, 3), keepdim=True)
        ).mul_(3)
        parameters["last.bias"].fill_(-2)

    def forward(self, patches: Tensor) -> Tensor:
        first_features = self.first(patches).relu_()
        pooled = functional.avg_pool2d(first_features, STRIDE)
        second_features = functional.avg_pool2d(self.second(pooled).relu_(), 3, stride=1)
        skip_logits = self.shortcut(first_features)[
            ..., _MARGIN:-_MARGIN:STRIDE, _MARGIN:-_MARGIN:STRIDE
        ]
        return self.last(second_features) + skip_logits


def export_dense_network(network: PatchNetwork, path: Path) -> None:
    """Write a fully convolutional graph that gives the logit of every patch in a (1, 1, H, W)
    image.

    Pooling has stride 1, and later layers are dilated to match. The last pooling and the last layer
    are both linear, so they are swapped and one map is pooled instead of 50.
    """
    parameters = {name: value.numpy() for name, value in network.state_dict().items()}
    taps = parameters["last.weight"].reshape(50, 9).T
    weights = parameters | {
        "taps": taps.reshape(9, 50, 1, 1),
        "shifts": np.eye(9).reshape(1, 9, 3, 3),
        "mean": np.full((1, 1, 3, 3), 1 / 9),
    }
    del weights["last.weight"]
    make_node = helper.make_node
    nodes = [
        make_node("Conv", ["green", "first.weight", "first.bias"], ["conv1"]),
        make_node("Relu", ["conv1"], ["relu1"]),
        make_node("AveragePool", ["relu1"], ["pool1"], kernel_shape=[3, 3]),
        make_node("Conv", ["pool1", "second.weight", "second.bias"], ["conv2"], dilations=[3, 3]),
        make_node("Relu", ["conv2"], ["relu2"]),
        make_node("Conv", ["relu2", "taps"], ["tap_sums"]),
        make_node("Conv", ["tap_sums", "shifts"], ["conv3"], dilations=[9, 9]),
        make_node("Conv", ["conv3", "mean", "last.bias"], ["pool2"], dilations=[3, 3]),
        make_node("Conv", ["relu1", "shortcut.weight"], ["skip"]),
        make_node("Constant", [], ["crop"], value_ints=[0, 0, -_MARGIN, -_MARGIN] * 2),
        make_node("Pad", ["skip", "crop"], ["cropped_skip"]),
        make_node("Add", ["pool2", "cropped_skip"], ["logits"]),
    ]
    graph = helper.make_graph(
        nodes,
        "vessels",
        [helper.make_tensor_value_info("green", TensorProto.FLOAT, [1, 1, "H", "W"])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, [1, 1, "rows", "cols"])],
        [
            numpy_helper.from_array(array.astype(np.float32), name)
            for name, array in weights.items()
        ],
    )
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 18)])
    onnx.save(model, path)
