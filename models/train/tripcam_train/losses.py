"""The two losses. Each takes a network's offsets and logits, and a batch's objects."""

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import box_convert, complete_box_iou_loss

from .augment import Batch
from .spec import Spec


def overlaps(a: Tensor, b: Tensor) -> Tensor:
    """Intersection over union of boxes `[..., 4]`, broadcast."""
    ax0, ay0, ax1, ay1 = a.movedim(-1, 0).contiguous()
    bx0, by0, bx1, by1 = b.movedim(-1, 0).contiguous()
    shared: Tensor = (ax1.minimum(bx1) - ax0.maximum(bx0)).clamp_(min=0)
    shared *= (ay1.minimum(by1) - ay0.maximum(by0)).clamp_(min=0)
    both: Tensor = (ax1 - ax0) * (ay1 - ay0) + (bx1 - bx0) * (by1 - by0)
    return shared / (both - shared + 1e-9)


def within(points: Tensor, boxes: Tensor) -> Tensor:
    """Whether points `[..., 2]` lie in boxes `[..., 4]`, broadcast."""
    return ((boxes[..., :2] < points) & (points < boxes[..., 2:])).all(-1)


def _crowded(spec: Spec, batch: Batch) -> Tensor:
    """`[batch, anchors, labels]`: where a crowd of that class may hide unlabelled objects."""
    crowded = torch.zeros(len(batch.boxes), len(spec.anchors), len(spec.labels), dtype=torch.bool)
    for picture, item in (batch.crowds >= 0).nonzero():
        inside = within(spec.anchors[:, :2], batch.boxes[picture, item])
        crowded[picture, inside, batch.crowds[picture, item]] = True
    return crowded


def multibox(spec: Spec, offsets: Tensor, logits: Tensor, batch: Batch) -> Tensor:
    """SSD's loss: cross-entropy on matches and three hard negatives to each, plus smooth L1."""
    anchors = box_convert(spec.anchors, "cxcywh", "xyxy")
    overlap = overlaps(batch.boxes[:, :, None], anchors) * (batch.classes >= 0)[..., None]
    picture, item = (batch.classes >= 0).nonzero(as_tuple=True)
    overlap[picture, item, overlap.argmax(2)[picture, item]] = 2  # each object's best anchor
    best, owner = overlap.max(1)
    matched = best >= 0.5

    classes = (batch.classes.gather(1, owner) + 1) * matched
    entropy = functional.cross_entropy(logits.transpose(1, 2), classes, reduction="none")
    background = ~matched & ~_crowded(spec, batch).any(2)
    hardness = entropy.detach().masked_fill(~background, -1)
    rank = hardness.argsort(1, descending=True).argsort(1)
    # A picture without objects still gives three negatives.
    negative = background & (rank < 3 * matched.sum(1, keepdim=True).clamp(min=1))

    wanted = spec.encode(batch.boxes.gather(1, owner[..., None].expand(-1, -1, 4)))
    location = functional.smooth_l1_loss(offsets[matched], wanted[matched], reduction="sum")
    return (entropy[matched | negative].sum() + location) / matched.sum().clamp(min=1)


def task_aligned(
    spec: Spec, offsets: Tensor, logits: Tensor, batch: Batch, sharpness: float = 1.0
) -> Tensor:
    """Quality focal loss and CIoU, on the anchors that already suit each object best.

    A `sharpness` under 1 raises the lesser anchors' targets: that learns faster, and ranks worse.
    """
    boxes = spec.decode(offsets)
    with torch.no_grad():
        scores = logits.sigmoid()
        picture, anchor, item, quality = _assign(spec, boxes, scores, batch, sharpness)
        target = torch.zeros_like(scores)
        target[picture, anchor, batch.classes[picture, item]] = quality
    entropy = functional.binary_cross_entropy_with_logits(logits, target, reduction="none")
    known = (target > 0) | ~_crowded(spec, batch)
    focal = (entropy * (logits.sigmoid() - target).square() * known).sum()
    location = complete_box_iou_loss(boxes[picture, anchor], batch.boxes[picture, item])
    # The focal term is slow to tell rare classes apart; a softmax over the positives is not.
    naming = functional.cross_entropy(
        logits[picture, anchor], batch.classes[picture, item], reduction="none"
    )
    positive = ((2 * location + 0.3 * naming) * quality).sum()
    loss: Tensor = (1.5 * focal + positive) / quality.sum().clamp(min=len(logits))
    return loss


def _assign(
    spec: Spec, boxes: Tensor, scores: Tensor, batch: Batch, sharpness: float
) -> tuple[Tensor, ...]:
    """TOOD's assignment: the picture, anchor, object and target score of every positive."""
    picture, item = (batch.classes >= 0).nonzero(as_tuple=True)
    truth = batch.boxes[picture, item][:, None]
    # An object narrower than a cell still gets the cells beside its centre.
    reach = ((truth[..., 2:] - truth[..., :2]) / 2).clamp(min=6)
    centre = (truth[..., :2] + truth[..., 2:]) / 2
    inside = (spec.anchors[:, 0] - centre[..., 0]).abs() < reach[..., 0]
    inside &= (spec.anchors[:, 1] - centre[..., 1]).abs() < reach[..., 1]
    overlap = overlaps(truth, boxes[picture]) * inside
    fit = scores[picture, :, batch.classes[picture, item]].sqrt() * overlap**6
    fit, anchor = fit.topk(10)
    overlap = overlap.gather(1, anchor)

    # An anchor that several objects want goes to the one that it overlaps most.
    slot = picture[:, None] * len(spec.anchors) + anchor
    best = overlap.new_zeros(scores.shape[0] * scores.shape[1])
    best.scatter_reduce_(0, slot.flatten(), overlap.flatten(), "amax")
    won = (overlap > 0) & (overlap == best[slot])
    fit, overlap = fit * won, overlap * won
    relative = (fit / fit.amax(1, keepdim=True).clamp(min=1e-30)) ** sharpness
    quality = relative * overlap.amax(1, keepdim=True)
    row = won.nonzero()[:, 0]
    return picture[row], anchor[won], item[row], quality[won]
