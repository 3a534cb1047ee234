"""Training batches: zoomed, flipped and recoloured pictures, mosaics, and empty backgrounds."""

from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np
import torch
from torch import Tensor

from .data import Boxes, Dataset, Pixels, Sample

_FILL = 116
_LUMA = np.array([0.299, 0.587, 0.114])
_EMPTY_SHARE = 0.05
_GREY_SHARE = 0.12
#: A box is dropped when less of it than this is in view, or a side is under `_MIN_SIDE` pixels.
_MIN_VISIBLE = 0.25
_MIN_SIDE = 2.5


@dataclass(frozen=True)
class Batch:
    """Pictures `[batch, height, width, 3]` with their boxes.

    A box's class is in `classes` if it is an object, or in `crowds`. All other entries are -1.
    """

    pixels: Tensor
    boxes: Tensor
    classes: Tensor
    crowds: Tensor

    @classmethod
    def of(cls, samples: list[Sample]) -> Self:
        most = max(1, *(len(s.classes) for s in samples))
        boxes = torch.tensor([0.0, 0.0, 1.0, 1.0]).repeat(len(samples), most, 1)
        classes, crowds = torch.full((2, len(samples), most), -1)
        for row, sample in enumerate(samples):
            count = len(sample.classes)
            boxes[row, :count] = torch.from_numpy(sample.boxes)
            classes[row, :count] = torch.from_numpy(np.where(sample.crowd, -1, sample.classes))
            crowds[row, :count] = torch.from_numpy(np.where(sample.crowd, sample.classes, -1))
        return cls(torch.from_numpy(np.stack([s.pixels for s in samples])), boxes, classes, crowds)


def stretch(sample: Sample, size: tuple[int, int]) -> Sample:
    """The whole picture at the network's size, as tripcam shows it to the network."""
    height, width = sample.pixels.shape[:2]
    scale = np.array([size[0] / width, size[1] / height] * 2, np.float32)
    pixels = cv2.resize(sample.pixels, size, interpolation=cv2.INTER_AREA)
    return replace(sample, pixels=pixels, boxes=sample.boxes * scale)


class Augmenter:
    """An endless source of random samples. Pictures of rare classes come up more often."""

    def __init__(self, dataset: Dataset, size: tuple[int, int], seed: int) -> None:
        self._dataset = dataset
        self._size = size
        self._random = np.random.default_rng(seed)
        self._queue: list[int] = []
        present = [np.unique(classes) for classes in dataset.classes]
        share = np.bincount(np.concatenate(present)) / len(dataset)
        # LVIS's repeat factor.
        self._repeats = np.array([np.sqrt(0.1 / share[c].min(initial=0.1)) for c in present])

    def batch(self, count: int, mosaic_share: float) -> Batch:
        return Batch.of([self._sample(self._chance(mosaic_share)) for _ in range(count)])

    def _chance(self, probability: float) -> bool:
        return self._random.random() < probability

    def _log_uniform(self, low: float, high: float) -> float:
        return float(low * (high / low) ** self._random.random())

    def _next(self) -> Sample:
        if not self._queue:
            counts = (self._repeats + self._random.random(len(self._repeats))).astype(int)
            self._queue = self._random.permutation(np.arange(len(counts)).repeat(counts)).tolist()
        return self._dataset[self._queue.pop()]

    def _sample(self, mosaic: bool) -> Sample:
        width, height = self._size
        canvas: Pixels = np.full((height, width, 3), _FILL, np.uint8)
        tiles, zoom = [(0, 0, width, height)], (0.75, 1.5)
        if mosaic:
            x, y = (int(side * self._random.uniform(0.3, 0.7)) for side in self._size)
            tiles = [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]
            zoom = (0.85, 1.6)
        boxes, classes, crowds = [np.empty((0, 4))], [np.empty(0, np.int64)], [np.empty(0, bool)]
        for left, top, right, bottom in tiles:
            source, tile = self._next(), canvas[top:bottom, left:right]
            if self._chance(_EMPTY_SHARE) and self._paint_background(source, tile):
                continue
            placed = self._paint(source, tile, self._log_uniform(*zoom))
            seen = placed.clip(0, [right - left, bottom - top] * 2)
            sides, whole = seen[:, 2:] - seen[:, :2], placed[:, 2:] - placed[:, :2]
            visible = source.crowd | (sides.prod(1) >= _MIN_VISIBLE * whole.prod(1))
            keep = visible & (sides.min(1) >= _MIN_SIDE)
            boxes.append(seen[keep] + [left, top] * 2)
            classes.append(source.classes[keep])
            crowds.append(source.crowd[keep])
        kept, crowd = np.concatenate(classes), np.concatenate(crowds)
        corners: Boxes = np.concatenate(boxes).astype(np.float32)
        if self._chance(0.5):
            canvas = cv2.flip(canvas, 1)
            corners = corners[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [width, 0, width, 0]
        return Sample(self._recolour(canvas), corners, kept, np.zeros_like(crowd), crowd)

    def _paint(self, source: Sample, tile: Pixels, zoom: float) -> Boxes:
        """Draws `source` at `zoom` times the tile's area's side; returns its boxes, unclipped."""
        room = np.array(tile.shape[1::-1])
        original = np.array(source.pixels.shape[1::-1])
        aspect = self._log_uniform(0.83, 1.2)
        size = np.array(self._size) * np.sqrt(room.prod() / np.prod(self._size))
        size = np.maximum(size * zoom * [aspect, 1 / aspect], 1).astype(int)
        shift = ((room - size) * self._random.random(2)).astype(int)
        # Cameras' frames reach the network both filtered and merely sampled.
        area = (size < original * 0.6).all() and self._chance(0.5)
        method = cv2.INTER_AREA if area else cv2.INTER_LINEAR
        pixels = cv2.resize(source.pixels, size.tolist(), interpolation=method)
        (x0, y0), (x1, y1) = shift.clip(0), (shift + size).clip(0, room)
        tile[y0:y1, x0:x1] = pixels[y0 - shift[1] : y1 - shift[1], x0 - shift[0] : x1 - shift[0]]
        placed: Boxes = source.boxes * np.tile(size / original, 2) + np.tile(shift, 2)
        return placed

    def _paint_background(self, source: Sample, tile: Pixels) -> bool:
        """Fills the tile with the largest object-free crop of a few tried, if there is one."""
        original = np.array(source.pixels.shape[1::-1])
        for share in np.linspace(0.8, 0.25, 30):
            size = np.maximum(original * share, 1).astype(int)
            low = ((original - size) * self._random.random(2)).astype(int)
            high = low + size
            if not ((source.boxes[:, :2] < high) & (source.boxes[:, 2:] > low)).all(1).any():
                crop = source.pixels[low[1] : high[1], low[0] : high[0]]
                tile[:] = cv2.resize(crop, tile.shape[1::-1])
                return True
        return False

    def _recolour(self, pixels: Pixels) -> Pixels:
        grey = self._chance(_GREY_SHARE)
        saturation = 0 if grey else self._log_uniform(0.6, 1.5)
        contrast, gain = self._log_uniform(0.7, 1.25), self._log_uniform(0.65, 1.3)
        tint = np.ones((3, 1)) if grey else self._random.uniform(0.93, 1.07, (3, 1))
        mix = (saturation * np.eye(3) + (1 - saturation) * _LUMA) * contrast
        offset = np.full((3, 1), _FILL * (1 - contrast))
        return cv2.transform(pixels, (np.hstack([mix, offset]) * gain * tint).astype(np.float32))
