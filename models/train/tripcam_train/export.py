"""Writes a network as one float ONNX file that carries its spec."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import nn

from .checkpoint import Checkpoint
from .lite import Lite
from .spec import Spec

#: The loss bunches scores around 0.5, and this spreads them. The whole fitted gain would push weak
#: detections under 0.01, the threshold at which mAP is measured.
_GAIN = 2.0


def export(run: Checkpoint, path: Path, eager: Sequence[str] = ()) -> None:
    """Writes the run's averaged weights, with `Lite`'s score calibration folded into its head.

    A detection that scores 0.5 is then right three times in four; in `eager` classes, one in two.
    """
    if unknown := set(eager) - set(run.spec.labels):
        raise ValueError(f"the model has no class {', '.join(sorted(unknown))}")
    network = run.average
    if isinstance(network, Lite):
        gain, *shifts = run.calibration
        chances = torch.tensor([0.5 if label in eager else 0.75 for label in run.spec.labels])
        odds = torch.tensor(shifts)[:, None] - chances.logit()
        network = network.folded(_GAIN, _GAIN * odds / gain)
    write_onnx(network, run.spec, path)


def write_onnx(network: nn.Module, spec: Spec, path: Path) -> None:
    """The input is `image`, NCHW; the outputs are raw `boxes` and `scores`, a row an anchor."""
    width, height = spec.size
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(
            network.cpu().eval(),
            (torch.zeros(1, 3, height, width),),
            input_names=["image"],
            output_names=["boxes", "scores"],
            opset_version=18,
            verbose=False,
        )
    assert program is not None
    program.model.metadata_props["tripcam.spec"] = spec.text
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with this machine's paths
    partial = path.with_name(path.name + ".partial")
    partial.write_bytes(program.model_proto.SerializeToString())
    partial.replace(path)
