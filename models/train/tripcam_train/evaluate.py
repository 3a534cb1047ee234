"""Detections on held-out pictures: their mAP, and the calibration of their scores."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import batched_nms

from .augment import stretch
from .data import Dataset, Sample
from .losses import overlaps, within
from .spec import Spec

#: About what the task-aligned loss gives; used until held-out pictures say otherwise.
USUAL_CALIBRATION = (3.5, 1.8, 1.8, 1.8)


@dataclass(frozen=True)
class Outcome:
    """Each detection's score, class, map and whether it was right, and each object's class."""

    scores: Tensor
    classes: Tensor
    maps: Tensor
    right: Tensor
    wanted: Tensor

    def average_precisions(self) -> dict[int, float]:
        """VOC2007's 11-point AP, in percent, of each class that has objects."""
        order = self.scores.argsort(descending=True)
        result = {}
        for label in self.wanted.unique().tolist():
            hits = self.right[order][self.classes[order] == label].cumsum(0)
            precision = hits / torch.arange(1, len(hits) + 1)
            wanted = (self.wanted == label).sum()
            points = [
                max(precision[10 * hits >= k * wanted].tolist(), default=0) for k in range(11)
            ]
            result[label] = 100 * sum(points) / 11
        return result

    def mean_average_precision(self) -> float:
        precisions = self.average_precisions()
        return sum(precisions.values()) / max(len(precisions), 1)

    def calibration(self) -> tuple[float, ...]:
        """A gain, then a shift for each map, that turn a logit into the log odds of being right.

        The maps differ because the loss scores a box by its overlap, which is lower for small ones.
        """
        likely = self.scores > 0.1
        logits, right = self.scores[likely].logit(1e-6), self.right[likely].float()
        maps = functional.one_hot(self.maps[likely], len(USUAL_CALIBRATION) - 1)
        inputs = torch.column_stack([logits, maps])
        # Logistic regression, with a prior that keeps a handful of detections from deciding much.
        start = fit = torch.tensor(USUAL_CALIBRATION)
        for _ in range(20):
            chance = (inputs @ fit).sigmoid()
            curvature = inputs.T * (chance * (1 - chance)) @ inputs + torch.eye(len(fit))
            slope = inputs.T @ (chance - right) + fit - start
            fit = fit - functional.hardtanh(torch.linalg.solve(curvature, slope), -0.5, 0.5)
        return max(float(fit[0]), 1.0), *fit[1:].tolist()


@torch.no_grad()
def evaluate(network: nn.Module, spec: Spec, dataset: Dataset) -> Outcome:
    """Runs `network`, which must be in eval mode, on every picture."""
    device = next(network.parameters()).device
    parts = []
    for index in range(len(dataset)):
        sample = stretch(dataset[index], spec.size)
        offsets, logits = network(spec.normalise(torch.from_numpy(sample.pixels)[None]).to(device))
        parts.append(_judge(sample, *detect(spec, offsets[0].cpu(), logits[0].cpu())))
    return Outcome(*(torch.cat(column) for column in zip(*parts, strict=True)))


def detect(spec: Spec, offsets: Tensor, logits: Tensor) -> tuple[Tensor, ...]:
    """One picture's boxes, scores, classes and maps after per-class NMS, best first."""
    scores = spec.scores(logits).flatten()
    scores, index = scores.topk(min(1000, len(scores)))
    scores, index = scores[scores > 0.01], index[scores > 0.01]
    anchors, classes = index // len(spec.labels), index % len(spec.labels)
    boxes = spec.decode(offsets)[anchors]
    keep = batched_nms(boxes, scores, classes, spec.iou)[:200]
    return (
        boxes[keep].clamp(min=0).minimum(torch.tensor(spec.size * 2)),
        scores[keep],
        classes[keep],
        spec.maps[anchors[keep]],
    )


def _judge(
    sample: Sample, boxes: Tensor, scores: Tensor, classes: Tensor, maps: Tensor
) -> tuple[Tensor, ...]:
    areas, truth, difficult, crowd = map(
        torch.from_numpy, (sample.boxes, sample.classes, sample.difficult, sample.crowd)
    )
    right = torch.zeros(len(boxes), dtype=torch.bool)
    counted = ~right
    if len(truth):
        alike = classes[:, None] == truth
        best, item = (overlaps(boxes[:, None], areas) * (alike & ~crowd)).max(1)
        centres = (boxes[:, None, :2] + boxes[:, None, 2:]) / 2
        crowded = (within(centres, areas) & alike & crowd).any(1)
        counted = ~torch.where(best > 0.5, difficult[item], crowded)
        for found in item[best > 0.5].unique():
            right[((item == found) & (best > 0.5)).nonzero()[0]] = True
    columns = (column[counted] for column in (scores, classes, maps, right))
    return *columns, truth[~difficult & ~crowd]
