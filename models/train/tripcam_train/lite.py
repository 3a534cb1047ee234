"""The built-in network: EfficientNet-Lite0, a small feature pyramid and one shared head.

It uses only convolutions, ReLU6, adds and nearest upsampling, all of which tripcam fuses.
"""

import copy
from typing import Any, Self, cast

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval

from .conv import convolve
from .spec import Spec

BACKBONE = "efficientnet_lite0.ra_in1k"
_WIDTH = 96
_DROP_PATH = 0.1


class Folded(nn.Module):
    """A pretrained convolution with its batch norm folded in.

    `weight` has unit RMS in each output channel, so one learning rate suits every layer.
    """

    gain: Tensor

    def __init__(self, conv: nn.Conv2d, norm: Any, relu6: bool) -> None:
        super().__init__()
        scale = (norm.weight / (norm.running_var + norm.eps).sqrt()).detach()
        weight = conv.weight.detach() * scale.view(-1, 1, 1, 1)
        self.register_buffer("gain", weight.square().mean((1, 2, 3), True).sqrt().clamp(min=1e-8))
        self.weight = nn.Parameter(weight / self.gain)
        self.bias = nn.Parameter(norm.bias.detach() - norm.running_mean * scale)
        self.stride, self.relu6 = conv.stride[0], relu6

    def forward(self, x: Tensor) -> Tensor:
        return convolve(x, self.weight * self.gain, self.bias, self.stride, self.relu6)

    def plain(self) -> nn.Module:
        conv = _conv(self.weight * self.gain, self.bias, self.stride)
        return nn.Sequential(conv, nn.ReLU6()) if self.relu6 else conv


class Block(nn.Module):
    """One of timm's depthwise-separable or inverted-residual blocks."""

    def __init__(self, source: Any) -> None:
        super().__init__()
        convs = [m for m in source.children() if isinstance(m, nn.Conv2d)]
        norms = [m for m in source.children() if isinstance(m, nn.BatchNorm2d)]
        pairs = zip(convs, norms, strict=True)
        self.layers = nn.Sequential(*(Folded(c, n, c is not convs[-1]) for c, n in pairs))
        self.residual: bool = source.has_skip
        self.drop = nn.Dropout(_DROP_PATH)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.layers(x)
        if not self.residual:
            return y
        if self.training and y.requires_grad:
            y = y * self.drop(y.new_ones(len(y), 1, 1, 1))
        return x + y


class Unit(nn.Module):
    """An optional depthwise convolution, then a pointwise one, batch norm and ReLU6.

    A unit shared by several pyramid levels has one batch norm for each.
    """

    def __init__(self, inputs: int, kernel: int = 1, stride: int = 1, levels: int = 1) -> None:
        super().__init__()
        self.stride = stride
        self.depthwise = None
        if kernel > 1:
            taps = torch.randn(inputs, 1, kernel, kernel) * 0.5 / kernel
            taps[..., kernel // 2, kernel // 2] += 0.7
            self.depthwise = nn.Parameter(taps)
        self.pointwise = nn.Parameter(torch.randn(_WIDTH, inputs, 1, 1) * inputs**-0.5)
        self.norms = nn.ModuleList(nn.BatchNorm2d(_WIDTH, momentum=0.05) for _ in range(levels))

    def forward(self, x: Tensor, level: int = 0) -> Tensor:
        if self.depthwise is not None:
            x = convolve(x, self.depthwise, None, self.stride, False)
        return functional.relu6(self.norms[level](convolve(x, self.pointwise, None, 1, False)))

    def plain(self) -> nn.Module:
        levels = []
        for norm in self.norms:
            pointwise = fuse_conv_bn_eval(
                _conv(self.pointwise, None, 1).eval(), cast(nn.BatchNorm2d, norm)
            )
            first = [] if self.depthwise is None else [_conv(self.depthwise, None, self.stride)]
            levels.append(nn.Sequential(*first, pointwise, nn.ReLU6()))
        return _PerLevel(levels)


class _Shared(nn.Conv2d):
    """One convolution for every level, called like a `_PerLevel`."""

    def forward(self, x: Tensor, _level: int = 0) -> Tensor:
        return super().forward(x)


class _PerLevel(nn.ModuleList):
    def forward(self, x: Tensor, level: int = 0) -> Tensor:
        y: Tensor = self[level](x)
        return y


def _conv(weight: Tensor, bias: Tensor | None, stride: int) -> nn.Conv2d:
    outputs, inputs, kernel, _ = weight.shape
    groups = outputs if inputs == 1 else 1
    conv = nn.Conv2d(inputs * groups, outputs, kernel, stride, kernel // 2, groups=groups)
    conv.load_state_dict({"weight": weight, "bias": torch.zeros(outputs) if bias is None else bias})
    return conv


class Lite(nn.Module):
    """Takes the spec's NCHW input; gives offsets and logits at strides 8, 16 and 32."""

    def __init__(self, spec: Spec, pretrained: bool) -> None:
        super().__init__()
        if spec.softmax or spec.background or spec.anchors_per_cell != [1, 1, 1]:
            raise ValueError("this network needs sigmoid scores and three maps of one shape each")
        if spec.size[0] % 32 or spec.size[1] % 32:
            raise ValueError("this network needs an input size that is a multiple of 32")
        source: Any = timm.create_model(BACKBONE, pretrained=pretrained)
        stages = [[Block(block) for block in stage] for stage in source.blocks]
        self.to_8 = nn.Sequential(_stem(source, spec), *stages[0], *stages[1], *stages[2])
        # Frozen, so that no backward pass runs through the large maps.
        frozen = self.to_8[:-1].requires_grad_(False)
        # These layers suffer most from int8, so the rest learns from their rounded weights.
        for weight in (p for p in frozen.parameters() if p.ndim == 4):
            step = weight.abs().amax((1, 2, 3), True).clamp(min=1e-12) / 127
            weight.div_(step).round_().mul_(step)
        self.to_16 = nn.Sequential(*stages[3], *stages[4])
        self.to_32 = nn.Sequential(*stages[5])
        self.lateral = nn.ModuleList(Unit(channels) for channels in (40, 112, 192))
        self.merge = nn.ModuleList(Unit(_WIDTH, kernel) for kernel in (3, 5, 5))
        self.down = Unit(_WIDTH, 3, stride=2)
        self.tower = nn.ModuleList(Unit(_WIDTH, 3, levels=3) for _ in range(2))
        self.boxes = nn.Conv2d(_WIDTH, 4, 1)
        self.scores = _Shared(_WIDTH, len(spec.labels), 1)
        for head, bias in ((self.boxes, 0.0), (self.scores, -5.5)):
            nn.init.normal_(head.weight, std=0.01)
            nn.init.constant_(head.get_parameter("bias"), bias)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        # A few pictures at a time, so that the large maps stay in the CPU's cache.
        c8 = torch.cat([self.to_8(few) for few in x.split(4)]) if self.training else self.to_8(x)
        c16 = self.to_16(c8)
        p32 = self.lateral[2](self.to_32(c16))
        p16 = self.merge[1](self.lateral[1](c16) + functional.interpolate(p32, scale_factor=2))
        p8 = self.merge[0](self.lateral[0](c8) + functional.interpolate(p16, scale_factor=2))
        p32 = self.merge[2](p32 + self.down(p16))
        boxes, scores = [], []
        for level, features in enumerate((p8, p16, p32)):
            for unit in self.tower:
                features = unit(features, level)
            boxes.append(by_anchor(self.boxes(features.float()), 4))
            logits = self.scores(features.float(), level)
            scores.append(by_anchor(logits, logits.shape[1]))
        return torch.cat(boxes, 1), torch.cat(scores, 1)

    @torch.no_grad()
    def folded(self, gain: float, shifts: Tensor) -> Self:
        """A copy of plain convolutions, with logits times `gain`, plus `shifts[map, class]`."""
        network = copy.deepcopy(self).cpu().eval()
        for name, module in list(network.named_modules()):
            if isinstance(module, Folded | Unit):
                network.set_submodule(name, module.plain())
        weight, bias = (gain * parameter for parameter in network.scores.parameters())
        network.set_submodule("scores", _PerLevel(_conv(weight, bias + row, 1) for row in shifts))
        return network


def by_anchor(head: Tensor, values: int) -> Tensor:
    """An NCHW head as `[batch, anchors, values]`, ordered by row, column, shape."""
    return head.permute(0, 2, 3, 1).reshape(len(head), -1, values)


def _stem(source: Any, spec: Spec) -> Folded:
    """The first convolution, changed to take the spec's input scaling instead of ImageNet's."""
    stem = Folded(source.conv_stem, source.bn1, relu6=True)
    mean, std = (
        255 * torch.tensor(source.pretrained_cfg[k]).view(3, 1, 1) for k in ("mean", "std")
    )
    with torch.no_grad():
        stem.bias.add_((stem.weight * stem.gain * (spec.mean - mean) / std).sum((1, 2, 3)))
        stem.weight.mul_(spec.std / std)
    return stem
