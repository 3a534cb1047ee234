import json

import pytest
import torch
from conftest import COLOURS

from tripcam_train.augment import Augmenter, Batch, stretch
from tripcam_train.conv import convolve
from tripcam_train.data import Dataset, read_coco, read_empty, read_voc
from tripcam_train.evaluate import Outcome, evaluate
from tripcam_train.losses import multibox, task_aligned
from tripcam_train.spec import Spec


def test_ssd300_anchors_and_box_coding(ssd300_spec):
    anchors = ssd300_spec.anchors
    assert len(anchors) == 8732
    first = [[4, 4, 21, 21], [4, 4, 30.741, 30.741], [4, 4, 29.698, 14.849]]
    torch.testing.assert_close(anchors[:3], torch.tensor(first), atol=1e-3, rtol=0)
    assert anchors[4, :2].tolist() == [12, 4]
    boxes = torch.tensor([10.0, 20, 110, 70]).expand(8732, 4)
    decoded = ssd300_spec.decode(ssd300_spec.encode(boxes))
    torch.testing.assert_close(decoded, boxes, atol=1e-3, rtol=0)


def test_labels_may_hold_any_text(lite_spec):
    names = ['a "b" ]', "größe\\"]
    assert Spec(lite_spec.with_labels(names).text).labels == names
    assert lite_spec.with_labels(names).with_labels(["c"]).labels == ["c"]


def test_voc_and_coco_give_the_same_pictures(folder):
    assert read_voc(folder, "trainval") == read_coco(folder / "coco.json", folder / "JPEGImages")


def test_boxes_follow_their_objects_through_augmentation(folder):
    dataset = Dataset(read_voc(folder, "trainval"), list(COLOURS), 300, 1e9)
    batch = Augmenter(dataset, (288, 256), seed=0).batch(32, mosaic_share=0.5)
    checked = 0
    for picture, item in (batch.classes >= 0).nonzero().tolist():
        left, top, right, bottom = batch.boxes[picture, item].int().tolist()
        inside = batch.pixels[picture, top + 3 : bottom - 2, left + 3 : right - 2].float()
        if inside.numel() > 300:
            assert inside.std((0, 1)).max() < 8
            checked += 1
    assert checked > 50


@pytest.mark.skipif(not torch.ops.mkldnn._is_mkldnn_bf16_supported(), reason="needs AVX-512")
@pytest.mark.parametrize(("kernel", "stride"), [(1, 1), (3, 1), (3, 2), (5, 1), (5, 2)])
def test_bfloat16_gradients_match_autograd(kernel, stride):
    torch.manual_seed(0)
    x = torch.randn(2, 32, 8, 9).bfloat16().contiguous(memory_format=torch.channels_last)
    weight = (torch.randn(32, 32 if kernel == 1 else 1, kernel, kernel) / 8).bfloat16().float()
    bias = torch.randn(32)
    gradients = []
    for pixels in (x, x.float()):
        inputs = [tensor.clone().requires_grad_() for tensor in (pixels, weight, bias)]
        convolve(*inputs, stride, relu6=True).float().square().sum().backward()
        gradients.append([tensor.grad for tensor in inputs])
    for ours, theirs in zip(*gradients, strict=True):
        assert (ours - theirs).norm() < 0.02 * theirs.norm()


def test_calibration_recovers_the_true_chances_of_each_map():
    torch.manual_seed(0)
    logits, maps = torch.randn(40_000), torch.randint(3, (40_000,))
    right = torch.rand(40_000) < (2 * logits + torch.tensor([0.7, 0, -1])[maps]).sigmoid()
    outcome = Outcome(logits.sigmoid(), torch.zeros(40_000), maps, right, torch.zeros(1))
    assert outcome.calibration() == pytest.approx((2, 0.7, 0, -1), abs=0.1)


def crowded_dataset(folder, labels):
    """The first picture's left half also holds a crowd of the first class."""
    coco = json.loads((folder / "coco.json").read_text())
    crowd = {"image_id": 0, "category_id": 0, "bbox": [0, 0, 160, 240], "iscrowd": 1}
    coco["annotations"].append(crowd)
    (folder / "coco.json").write_text(json.dumps(coco))
    return Dataset(read_coco(folder / "coco.json", folder / "JPEGImages")[:1], labels, 320, 1e9)


@pytest.mark.parametrize(("spec", "loss"), [("lite_spec", task_aligned), ("ssd300_spec", multibox)])
def test_a_crowd_is_not_taught_as_background(folder, request, spec, loss):
    spec = request.getfixturevalue(spec)
    batch = Batch.of([stretch(crowded_dataset(folder, spec.labels)[0], spec.size)])
    assert (batch.classes.tolist(), batch.crowds.tolist()) == ([[0, 1, -1]], [[-1, -1, 0]])
    # Two confident anchors in the bottom corners, far from the objects.
    corners = torch.tensor([[0.03, 0.97], [0.97, 0.97]]) * torch.tensor(spec.size)
    inside, outside = torch.cdist(corners, spec.anchors[:, :2]).argmin(1)
    first = int(spec.background)
    logits = torch.zeros(1, len(spec.anchors), first + 2)
    logits[0, [inside, outside], first] = 5
    loss(spec, torch.zeros(1, len(spec.anchors), 4), logits.requires_grad_(), batch).backward()
    assert logits.grad[0, inside, first] == 0
    assert logits.grad[0, outside, first] > 0


def test_a_detection_in_a_crowd_is_neither_right_nor_wrong(folder, lite_spec):
    class Corners(torch.nn.Linear):
        def forward(self, _):
            logits = torch.full((1, len(lite_spec.anchors), 2), -9.0)
            logits[0, 0] = 1
            logits[0, 43, 0] = 2
            return torch.zeros(1, len(lite_spec.anchors), 4), logits

    outcome = evaluate(Corners(1, 1), lite_spec, crowded_dataset(folder, lite_spec.labels))
    assert outcome.scores.logit().round().tolist() == [2, 1]
    assert (outcome.classes.tolist(), outcome.wanted.tolist()) == ([0, 1], [0, 1])


def test_empty_scenes_are_found_in_any_letter_case_and_subfolder(tmp_path):
    with pytest.raises(ValueError, match="no pictures in"):
        read_empty(tmp_path)
    (tmp_path / "night").mkdir()
    for name in ("a.JPG", "night/b.png", "._a.JPG", "notes.txt"):
        (tmp_path / name).touch()
    assert [(p.path.name, p.objects) for p in read_empty(tmp_path)] == [
        ("a.JPG", ()),
        ("b.png", ()),
    ]
