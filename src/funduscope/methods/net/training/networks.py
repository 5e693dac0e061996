"""The two networks: ResNet-18's first three stages, each under a light decoder."""

import os
from collections.abc import Callable, Sequence
from functools import reduce
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from funduscope.core.image_scores import IMAGE_OUTPUTS
from funduscope.methods.net.outputs import OUTPUT_LAYERS

IMAGENET_ENCODER = "timm/resnet18.a1_in1k"
LANDMARK_OUTPUTS = ("disc_mask", "disc_heatmap", "fovea_heatmap")


class ResidualBlock(nn.Module):
    """ResNet's basic block. Attribute names match the published weights."""

    def __init__(
        self, in_channels: int, out_channels: int, stride: int = 1, dilation: int = 1
    ) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(in_channels, out_channels, 3, stride, dilation, dilation, bias=False)
        self.bn1 = nn.BatchNorm2d(out_channels)
        self.conv2 = nn.Conv2d(out_channels, out_channels, 3, 1, dilation, dilation, bias=False)
        self.bn2 = nn.BatchNorm2d(out_channels)
        self.downsample: nn.Module = nn.Identity()
        if stride > 1 or in_channels != out_channels:
            projection = nn.Conv2d(in_channels, out_channels, 1, stride, bias=False)
            self.downsample = nn.Sequential(projection, nn.BatchNorm2d(out_channels))
        else:
            nn.init.zeros_(self.bn2.weight)  # an identity, until it is trained

    def forward(self, x: Tensor) -> Tensor:
        residual = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        return (residual + self.downsample(x)).relu_()


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.layer1 = nn.Sequential(ResidualBlock(64, 64), ResidualBlock(64, 64))
        self.layer2 = nn.Sequential(ResidualBlock(64, 128, 2), ResidualBlock(128, 128))
        self.layer3 = nn.Sequential(ResidualBlock(128, 256, 2), ResidualBlock(256, 256))

    def forward(self, x: Tensor) -> list[Tensor]:
        """Features at strides 2, 4, 8 and 16."""
        stride2 = self.bn1(self.conv1(x)).relu_()
        stride4 = self.layer1(F.max_pool2d(stride2, 3, 2, 1))
        stride8 = self.layer2(stride4)
        return [stride2, stride4, stride8, self.layer3(stride8)]


class UpBlock(nn.Module):
    """Doubles the resolution and adds the encoder's features of that size."""

    def __init__(self, in_channels: int, skip_channels: int, out_channels: int) -> None:
        super().__init__()
        self.narrow = nn.Conv2d(in_channels, out_channels, 1, bias=False)
        self.lateral = nn.Conv2d(skip_channels, out_channels, 1)
        self.mix = nn.Conv2d(out_channels, out_channels, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(out_channels)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        x = F.interpolate(self.narrow(x), scale_factor=2.0) + self.lateral(skip)
        return self.norm(self.mix(x.relu_())).relu_()


class SegmentationNetwork(nn.Module):
    """Encoder and decoder for (N, 3, H, W) input, both sides multiples of 32.

    `head` predicts the `upscale`² pixels under each cell of the last feature map as channels, so
    that no layer runs at full resolution.
    """

    def __init__(
        self, output_count: int, widths: tuple[int, ...], upscale: int, dilations: tuple[int, ...]
    ) -> None:
        super().__init__()
        self.upscale = upscale
        self.encoder = Encoder()
        self.context = nn.Sequential(
            ResidualBlock(256, 128, 2), *(ResidualBlock(128, 128, 1, rate) for rate in dilations)
        )
        channels = zip((128, *widths), (256, 128, 64, 64), widths, strict=False)
        self.decoder = nn.ModuleList(UpBlock(*step) for step in channels)
        self.head = nn.Conv2d(widths[-1], output_count * upscale**2, 1)
        nn.init.constant_(self.head.get_parameter("bias"), -4.0)  # nearly all is background

    def compute_features(self, x: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """The encoder's features from fine to coarse, and the decoder's from coarse to fine."""
        encoded = self.encoder(x)
        decoded = [self.context(encoded[-1])]
        for block, skip in zip(self.decoder, reversed(encoded), strict=False):
            decoded.append(block(decoded[-1], skip))
        return encoded, decoded

    def load_imagenet(self, weights_path: Path | None = None) -> None:
        """Start the encoder from ImageNet weights, downloaded from Hugging Face unless given."""
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        from huggingface_hub import hf_hub_download
        from safetensors.torch import load_file

        state = load_file(weights_path or hf_hub_download(IMAGENET_ENCODER, "model.safetensors"))
        self.encoder.load_state_dict({name: state[name] for name in self.encoder.state_dict()})

    def save_weights(self, path: Path) -> None:
        """Half precision, except for batch normalization's statistics, which can be tiny."""
        arrays = {
            name: (tensor.half() if tensor.ndim > 1 else tensor).cpu().contiguous().numpy()
            for name, tensor in self.state_dict().items()
        }
        np.savez_compressed(path, allow_pickle=False, **arrays)

    def load_weights(self, path: Path) -> None:
        """Modules that the file lacks keep their initial weights."""
        with np.load(path) as stored:
            state = {name: torch.from_numpy(array) for name, array in stored.items()}
        self.load_state_dict(self.state_dict() | state)


class ImageHead(nn.Module):
    """Image-level logits from features at stride 32, pooled by mean and maximum over the field."""

    def __init__(self, in_channels: int) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Conv2d(in_channels, 128, 1, bias=False),
            nn.BatchNorm2d(128),
            nn.ReLU(),
            ResidualBlock(128, 128, dilation=2),
            ResidualBlock(128, 128, dilation=4),
        )
        self.classifier = nn.Linear(256, len(IMAGE_OUTPUTS))

    def forward(self, cells: Tensor) -> Tensor:
        """`cells` is (N, C + 1, h, w); its last channel is each cell's fraction in the field."""
        features, fov_fraction = self.encoder(cells[:, :-1]).float(), cells[:, -1:].float()
        mean = (features * fov_fraction).sum((2, 3)) / fov_fraction.sum((2, 3)).clamp(min=1)
        maximum = (features * (fov_fraction > 0.25)).amax((2, 3))
        return self.classifier(torch.cat([mean, maximum / 4], 1))


class VeinHead(nn.Module):
    """Logits of vein against artery at stride 4, from features at strides 16, 8 and 4."""

    def __init__(self) -> None:
        super().__init__()
        self.decoder = nn.ModuleList([UpBlock(128, 128, 64), UpBlock(64, 64, 32)])
        self.context = ResidualBlock(64, 64, dilation=2)
        self.classifier = nn.Conv2d(32, 1, 1)

    def forward(self, stride16: Tensor, stride8: Tensor, stride4: Tensor) -> Tensor:
        return self.classifier(
            self.decoder[1](self.context(self.decoder[0](stride16, stride8)), stride4)
        )


class Verifier(nn.Module):
    """Offsets to the logits of red and of bright detections, from feature maps at stride 8.

    They are never positive, so that a marginal detection cannot become a confident one.
    """

    def __init__(self, in_channels: tuple[int, ...]) -> None:
        super().__init__()
        self.in_channels = in_channels
        # One projection for each map, so that each keeps its own quantization scale.
        self.projections = nn.ModuleList(
            nn.Conv2d(count, 64, 1, bias=False) for count in in_channels
        )
        self.classifier = nn.Sequential(nn.BatchNorm2d(64), nn.ReLU(), nn.Conv2d(64, 2, 1))

    def forward(self, features: Sequence[Tensor]) -> Tensor:
        pairs = zip(self.projections, features, strict=True)
        return -F.softplus(self.classifier(reduce(torch.add, [project(x) for project, x in pairs])))


class LesionOutputs(NamedTuple):
    segmentation: Tensor  # (N, 5, H, W) logits of `OUTPUT_LAYERS`
    vein: Tensor  # (N, 1, H / 4, W / 4) logits of vein against artery
    image: Tensor  # (N, 8) logits of `IMAGE_OUTPUTS`
    verification: Tensor  # (N, 2, H / 8, W / 8) offsets of the verifier
    cells: Tensor  # the image head's input
    verifier_features: list[Tensor]


class LesionNetwork(SegmentationNetwork):
    """Lesions, vessels, artery or vein, and image-level scores, in one pass."""

    def __init__(self) -> None:
        super().__init__(len(OUTPUT_LAYERS), (128, 96, 48, 32), upscale=2, dilations=(1, 2, 4))
        self.polish = ResidualBlock(32, 32)  # the finest vessels need depth at high resolution
        self.vein_head = VeinHead()
        self.image_head = ImageHead(128 + 256 + 96 + self.head.out_channels)
        self.verifier = Verifier((128, 96, 64, 48))

    def forward(self, x: Tensor, sampled_green: Tensor | None = None) -> LesionOutputs:
        """`sampled_green` is every fourth pixel of `x`'s green plane, for a quantized graph.

        Zeros mark the outside of the field, and quantizing `x` would make more of them.
        """
        sampled_green = x[:, 1, ::4, ::4] if sampled_green is None else sampled_green
        encoded, decoded = self.compute_features(x)
        logits = self.head(self.polish(decoded[-1]))
        vein = self.vein_head(decoded[1], encoded[2], encoded[1])
        peaks = (F.max_pool2d(logits.detach(), 16) / 2).sigmoid() * 4
        fov_fraction = F.avg_pool2d((sampled_green[:, None] != 0).to(peaks.dtype), 8)
        pooled = F.max_pool2d(encoded[3], 2), F.max_pool2d(decoded[2], 4)
        cells = torch.cat([decoded[0], *pooled, peaks, fov_fraction], 1)
        segmentation = F.pixel_shuffle(logits, self.upscale)
        fine = F.max_pool2d(encoded[1], 2), F.max_pool2d(decoded[3], 2)
        features = [plane.detach() for plane in (encoded[2], decoded[2], *fine)]
        heads = vein, self.image_head(cells), self.verifier(features)
        return LesionOutputs(segmentation, *heads, cells, features)


class LandmarkNetwork(SegmentationNetwork):
    """(N, 3, H, W) logits of `LANDMARK_OUTPUTS`."""

    def __init__(self) -> None:
        super().__init__(len(LANDMARK_OUTPUTS), (96, 48, 32), upscale=4, dilations=(2,))

    def forward(self, x: Tensor) -> Tensor:
        return F.pixel_shuffle(self.head(self.compute_features(x)[1][-1]), self.upscale)


def run_network[Output](network: Callable[[Tensor], Output], x: Tensor) -> Output:
    """Run in bfloat16 where the hardware has it; emulated, it is slower than float32."""
    if x.device.type == "cpu":
        has_bfloat16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    else:
        has_bfloat16 = x.is_cuda and torch.cuda.is_bf16_supported(False)
    with torch.autocast(x.device.type, torch.bfloat16, enabled=has_bfloat16):
        return network(x.contiguous(memory_format=torch.channels_last))
