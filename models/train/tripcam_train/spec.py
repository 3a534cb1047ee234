"""A model spec (`models/*.toml`): the one source of input scaling, anchors and box coding.

Boxes are left, top, right, bottom in pixels of the network's input.
"""

import json
import math
import re
import tomllib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

# The `labels = [...]` entry, whose strings may hold brackets.
_LABELS = re.compile(r"""^labels\s*=\s*\[(?:"(?:\\.|[^"\\])*"|'[^']*'|[^\]"'])*\]\n?""", re.M)
_SIZES = re.compile(r"\b((?:size|grid)\s*=\s*)\[\s*(\d+)\s*,\s*(\d+)\s*\]")


class Spec:
    """A parsed spec. `text` is the TOML that an exported model carries."""

    def __init__(self, text: str) -> None:
        table = tomllib.loads(text)
        if table["boxes"]["coding"] != "xywh" or table["input"].get("channels", "rgb") != "rgb":
            raise ValueError('training needs a spec with coding = "xywh" and channels = "rgb"')
        self.text = text
        self.labels: list[str] = table.get("labels", [])
        self.iou: float = table["iou"]
        self.size: tuple[int, int] = (table["input"]["size"][0], table["input"]["size"][1])
        self.mean = torch.tensor(table["input"]["mean"], dtype=torch.float32).view(3, 1, 1)
        self.std = torch.tensor(table["input"]["std"], dtype=torch.float32).view(3, 1, 1)
        self.softmax: bool = table["scores"]["function"] == "softmax"
        self.background: bool = table["scores"]["background"]
        self.variances: list[float] = table["boxes"]["variances"]
        maps = table["anchors"]["maps"]
        self.anchors_per_cell = [len(list(_shapes(m["shapes"]))) for m in maps]
        #: Centre x, centre y, width, height; ordered by map, row, column, shape.
        self.anchors = torch.tensor([a for m in maps for a in _anchors(m, self.size)])
        #: The index of each anchor's map.
        self.maps = torch.tensor([i for i, m in enumerate(maps) for _ in _anchors(m, self.size)])
        if table["anchors"].get("clip", False):
            self.anchors = self.anchors.minimum(torch.tensor(self.size * 2))

    def with_labels(self, labels: Sequence[str]) -> "Spec":
        """The same spec for other classes."""
        line = f"labels = {json.dumps(list(labels), ensure_ascii=False)}\n"
        return Spec(line + _LABELS.sub("", self.text, count=1))

    def resized(self, width: int, height: int) -> "Spec":
        """The same spec for another input size: each map keeps its step, so its grid changes."""

        def scale(pair: re.Match[str]) -> str:
            across, down = (
                int(pair[2]) * width // self.size[0],
                int(pair[3]) * height // self.size[1],
            )
            return f"{pair[1]}[{across}, {down}]"

        return Spec(_SIZES.sub(scale, self.text))

    def normalise(self, pixels: Tensor) -> Tensor:
        """Turns RGB bytes `[batch, height, width, 3]` into the network's NCHW input."""
        return pixels.permute(0, 3, 1, 2).float().sub_(self.mean).div_(self.std)

    def decode(self, offsets: Tensor) -> Tensor:
        """Boxes from the offsets `[..., anchors, 4]`."""
        centre, size = self.anchors.split(2, -1)
        centre = centre + offsets[..., :2] * self.variances[0] * size
        half = size / 2 * (offsets[..., 2:] * self.variances[1]).clamp(max=8).exp()
        return torch.cat([centre - half, centre + half], -1)

    def encode(self, boxes: Tensor) -> Tensor:
        """The offsets that `decode` turns into `boxes`, one box an anchor."""
        centre, size = self.anchors.split(2, -1)
        low, high = boxes.split(2, -1)
        shift = ((low + high) / 2 - centre) / size / self.variances[0]
        return torch.cat([shift, ((high - low) / size).log() / self.variances[1]], -1)

    def scores(self, logits: Tensor) -> Tensor:
        """One probability a label, without background."""
        scores = logits.softmax(-1) if self.softmax else logits.sigmoid()
        return scores[..., int(self.background) :]


def _shapes(shapes: list[dict[str, Any]]) -> Iterator[tuple[float, float]]:
    for shape in shapes:
        side = math.sqrt(shape["side"] * shape.get("next", shape["side"]))
        for ratio in shape.get("ratios", [1]):
            yield side * math.sqrt(ratio), side / math.sqrt(ratio)


def _anchors(grid_map: dict[str, Any], size: tuple[int, int]) -> Iterator[list[float]]:
    columns, rows = grid_map["grid"]
    step_x = grid_map.get("step", size[0] / columns)
    step_y = grid_map.get("step", size[1] / rows)
    shapes = list(_shapes(grid_map["shapes"]))
    for row in range(rows):
        for column in range(columns):
            for width, height in shapes:
                yield [(column + 0.5) * step_x, (row + 0.5) * step_y, width, height]
