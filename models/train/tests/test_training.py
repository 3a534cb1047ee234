import math

import onnxruntime
import pytest
import torch
from conftest import MODELS, write_pictures

from tripcam_train import fit, tensorflow_checkpoint
from tripcam_train.__main__ import main
from tripcam_train.augment import Batch, stretch
from tripcam_train.checkpoint import Checkpoint
from tripcam_train.data import Dataset, read_voc
from tripcam_train.evaluate import evaluate
from tripcam_train.lite import Lite
from tripcam_train.losses import multibox
from tripcam_train.spec import Spec
from tripcam_train.vgg import Ssd300


def test_train_resume_and_export(folder, monkeypatch):
    path, model = folder / "run.pt", folder / "run.onnx"
    train = ["train", str(path), "--voc", str(folder), "--no-imagenet", "--batch=1", "--epochs=1"]
    train += ["--hold-out=0.3", "--size", "128", "96"]
    real_step = fit.step

    def interrupted_step(run, *rest):
        if run.steps == 2:
            raise KeyboardInterrupt
        return real_step(run, *rest)

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="interrupted"):
        patch.setattr(fit, "step", interrupted_step)
        main(train)
    assert 0 < Checkpoint.load(path).progress < 1
    with pytest.raises(SystemExit, match="add --resume"):
        main(train)
    main([*train, "--resume", "--size", "160", "64"])
    run = Checkpoint.load(path)
    assert (run.progress, run.thirds) == (1, [])

    run.calibration = (4.0, 1.0, 0.0, -2.0)
    run.save(path)
    main(["export", str(path), str(model), "--eager=hen"])
    session = onnxruntime.InferenceSession(model)
    spec = Spec(session.get_modelmeta().custom_metadata_map["tripcam.spec"])
    assert (spec.labels, spec.size, len(spec.anchors)) == (["hen", "red fox"], (160, 64), 210)
    x = torch.randn(1, 3, spec.size[1], spec.size[0])
    boxes, scores = map(torch.from_numpy, session.run(["boxes", "scores"], {"image": x.numpy()}))
    offsets, logits = run.average(x)
    torch.testing.assert_close(boxes, offsets, atol=1e-4, rtol=1e-4)
    shifts = (torch.tensor([1, 0, -2])[spec.maps, None] - torch.tensor([0, math.log(3)])) / 4
    torch.testing.assert_close(scores, 2 * (logits + shifts), atol=1e-4, rtol=1e-4)


def test_a_run_starts_from_anothers_averaged_weights(folder, lite_spec, monkeypatch):
    first = Checkpoint("lite", lite_spec, Lite(lite_spec, pretrained=False), steps=9, progress=1)
    first.average.boxes.bias.fill_(0.25)
    first.save(folder / "first.pt")
    monkeypatch.setattr("tripcam_train.__main__.fit", lambda *_: None)
    train = ["train", str(folder / "next.pt"), f"--voc={folder}", f"--from={folder / 'first.pt'}"]
    with pytest.raises(SystemExit, match="the checkpoint's classes are red fox,hen"):
        main([*train, "--classes=hen"])
    main(train)
    run = Checkpoint.load(folder / "next.pt")
    assert (run.steps, run.progress, run.network.boxes.bias.tolist()) == (0, 0, [0.25] * 4)


def test_the_manuals_commands_train_and_export(tmp_path, manual):
    builtin = Spec((MODELS / "builtin.toml").read_text()).labels
    write_pictures(tmp_path / "garden", ["fox", "hedgehog", "cat"])
    for name in ("VOC2007", "VOC2008"):
        write_pictures(tmp_path / name, builtin)
    for name in ("coco", "empty"):
        (tmp_path / name).symlink_to(tmp_path / "VOC2007" / "JPEGImages")
    (tmp_path / "coco.json").symlink_to(tmp_path / "VOC2007" / "coco.json")
    briefly = ["--no-imagenet", "--batch=2", "--epochs=1", "--hold-out=0.3", "--size", "64", "64"]
    exported = []
    for command in manual:
        if command[0] == "train":
            main(
                [str(MODELS / word[3:]) if word[:3] == "../" else word for word in command]
                + briefly
            )
        elif command[0] == "export":
            main(command)
            metadata = onnxruntime.InferenceSession(command[2]).get_modelmeta().custom_metadata_map
            exported.append(Spec(metadata["tripcam.spec"]).labels)
    assert exported == [builtin, ["fox", "hedgehog", "cat"]]


def test_an_unknown_class_is_refused(folder):
    with pytest.raises(SystemExit, match="no training picture has the class wolf"):
        main(
            [
                "train",
                str(folder / "x.pt"),
                f"--voc={folder}",
                "--no-imagenet",
                "--classes=hen,wolf",
            ]
        )


def test_multibox_loss_overfits_eight_pictures(folder, ssd300_spec):
    torch.manual_seed(0)
    dataset = Dataset(read_voc(folder, "trainval"), ssd300_spec.labels, 320, 1e9)
    batch = Batch.of([stretch(dataset[index], ssd300_spec.size) for index in range(8)])
    network = Ssd300(ssd300_spec, pretrained=False, thin=16)
    optimiser = torch.optim.Adam(network.parameters(), 2e-3, betas=(0.9, 0.95))
    losses = []
    for _ in range(70):
        loss = multibox(ssd300_spec, *network(ssd300_spec.normalise(batch.pixels)), batch)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0] / 10
    assert evaluate(network.eval(), ssd300_spec, dataset).mean_average_precision() > 95


def test_a_tensorflow_checkpoint_computes_what_tensorflow_does(tmp_path, ssd300_spec, manual):
    """The graph is written out here in TensorFlow, under SSD-Tensorflow's variable names."""
    import tensorflow as tf

    tf.random.set_seed(0)
    variables = {}

    def variable(name, value):
        variables[f"ssd_300_vgg/{name}"] = tf.Variable(value)
        return value

    def conv(x, scope, outputs, kernel, stride=1, padding="SAME", rate=1, activation=tf.nn.relu):
        shape, spread = [kernel, kernel, x.shape[3], outputs], (2 / x.shape[3]) ** 0.5 / kernel
        weights = variable(f"{scope}/weights", tf.random.normal(shape, stddev=spread))
        biases = variable(f"{scope}/biases", tf.random.normal([outputs], stddev=0.1))
        return activation(tf.nn.conv2d(x, weights, stride, padding, dilations=rate) + biases)

    image = x = tf.random.normal([1, 300, 300, 3])
    for block, (count, width) in enumerate([(2, 64), (2, 128), (3, 256), (3, 512), (3, 512)], 1):
        for index in range(1, count + 1):
            x = conv(x, f"conv{block}/conv{block}_{index}", width, 3)
        if block == 4:
            gamma = variable("block4_box/L2Normalization/gamma", tf.random.uniform([512], 10, 30))
            maps = {4: tf.nn.l2_normalize(x, 3) * gamma}
        x = tf.nn.max_pool2d(x, *((2, 2) if block < 5 else (3, 1)), "SAME")
    maps[7] = x = conv(conv(x, "conv6", 1024, 3, rate=6), "conv7", 1024, 1)
    for block, width, stride in [(8, 256, 2), (9, 128, 2), (10, 128, 1), (11, 128, 1)]:
        x = conv(x, f"block{block}/conv1x1", width, 1)
        x = tf.pad(x, [[0, 0], [stride - 1] * 2, [stride - 1] * 2, [0, 0]])
        maps[block] = x = conv(x, f"block{block}/conv3x3", 2 * width, 3, stride, "VALID")
    expected = []
    for name, values in (("loc", 4), ("cls", 21)):
        heads = [
            conv(x, f"block{block}_box/conv_{name}", count * values, 3, activation=tf.identity)
            for (block, x), count in zip(maps.items(), (4, 6, 6, 6, 4, 4), strict=True)
        ]
        expected.append(tf.concat([tf.reshape(head, [1, -1, values]) for head in heads], 1))
    prefix = tmp_path / "checkpoints" / "ssd_300_vgg.ckpt"
    prefix.parent.mkdir()
    tf.compat.v1.train.Saver(variables).save(None, str(prefix))

    (convert,) = [command for command in manual if command[0] == "convert"]
    main(convert)
    session = onnxruntime.InferenceSession(tmp_path / "ssd300.onnx")
    actual = session.run(["boxes", "scores"], {"image": image.numpy().transpose(0, 3, 1, 2)})
    for ours, theirs in zip(actual, expected, strict=True):
        torch.testing.assert_close(ours, theirs.numpy(), atol=1e-3, rtol=1e-3)
    with pytest.raises(ValueError, match="give --classes"):
        tensorflow_checkpoint.load(prefix, ssd300_spec)
