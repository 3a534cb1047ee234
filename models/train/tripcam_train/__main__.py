"""The command line: `python -m tripcam_train train|export|convert`."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import torch

from . import tensorflow_checkpoint
from .checkpoint import Checkpoint
from .data import Dataset, Picture, hold_out, read_coco, read_empty, read_voc
from .export import export, write_onnx
from .fit import Schedule, fit
from .recipes import RECIPES
from .spec import Spec

_MODELS = Path(__file__).parents[2]


def _train(args: argparse.Namespace) -> None:
    pictures = [p for folder in args.voc for p in read_voc(folder, args.split)]
    pictures += [p for annotations, images in args.coco for p in read_coco(annotations, images)]
    if not pictures:
        raise ValueError("there are no pictures: give --voc or --coco")
    pictures += [p for folder in args.empty for p in read_empty(folder)]
    if args.bf16 and args.device == "cpu" and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        raise ValueError("this CPU cannot compute in bfloat16: leave out --bf16")
    if args.resume:
        run = Checkpoint.load(args.checkpoint, args.device)
    elif args.checkpoint.exists():
        raise ValueError(f"{args.checkpoint} exists: add --resume, or name another file")
    elif args.start_from:
        run = Checkpoint.load(args.start_from, args.device).restarted()
    else:
        run = _start(args, pictures)
    if args.classes and args.classes != run.spec.labels:
        raise ValueError(f"the checkpoint's classes are {','.join(run.spec.labels)}")
    if args.size:
        if run.recipe != "lite" or any(side % 32 for side in args.size):
            raise ValueError("--size is for the lite network, and takes multiples of 32")
        run.spec = run.spec.resized(*args.size)
    train, held = (
        Dataset(part, run.spec.labels, max(run.spec.size) * 3 // 2, args.cache_gb * 1e9)
        for part in hold_out(pictures, args.hold_out)
    )
    seen = {int(label) for classes in train.classes for label in classes}
    if unseen := [name for index, name in enumerate(run.spec.labels) if index not in seen]:
        raise ValueError(f"no training picture has the class {', '.join(unseen)}")
    print(f"{len(train)} pictures to train on, {len(held)} held out; {', '.join(run.spec.labels)}")
    run.save(args.checkpoint)
    schedule = Schedule(args.epochs, args.minutes, args.batch, args.bf16)
    try:
        fit(run, train, held, schedule, args.checkpoint)
    except KeyboardInterrupt:
        run.save(args.checkpoint)
        sys.exit("interrupted; add --resume to carry on")


def _start(args: argparse.Namespace, pictures: Sequence[Picture]) -> Checkpoint:
    recipe = RECIPES[args.network]
    spec = Spec((args.spec or _MODELS / recipe.spec_file).read_text("utf-8-sig"))
    named = sorted({item.name for picture in pictures for item in picture.objects})
    spec = spec.with_labels(args.classes or (args.spec and spec.labels) or named)
    torch.manual_seed(0)
    return Checkpoint(args.network, spec, recipe.network(spec, args.imagenet).to(args.device))


def _export(args: argparse.Namespace) -> None:
    export(Checkpoint.load(args.checkpoint), args.output, args.eager)


def _convert(args: argparse.Namespace) -> None:
    spec = Spec((_MODELS / RECIPES["ssd300"].spec_file).read_text())
    spec = spec.with_labels(args.classes or spec.labels)
    write_onnx(tensorflow_checkpoint.load(args.checkpoint, spec), spec, args.output)


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError("give a whole number above 0")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m tripcam_train")
    commands = parser.add_subparsers(required=True)

    train = commands.add_parser("train", help="train a network")
    train.set_defaults(command=_train)
    add = train.add_argument
    add("checkpoint", type=Path, help="where the run is saved, every two minutes")
    add("--voc", type=Path, action="append", default=[], metavar="DIR", help="a VOC folder")
    add("--split", default="trainval", help="the VOC folders' image set (%(default)s)")
    add("--coco", type=Path, action="append", default=[], nargs=2, metavar=("JSON", "IMAGES"))
    add("--empty", type=Path, action="append", default=[], metavar="DIR", help="empty scenes")
    add("--classes", type=_names, metavar="A,B", help="default: those of --spec, or of the data")
    add("--network", choices=RECIPES, default="lite", help="default: %(default)s")
    add("--spec", type=Path, metavar="FILE", help="other input scaling or anchors")
    add("--size", type=_positive, nargs=2, metavar=("W", "H"), help="another input size")
    add("--epochs", type=_positive, default=40, help="default: %(default)s")
    add("--minutes", type=_positive, help="train for this long instead")
    add("--batch", type=_positive, default=24, help="default: %(default)s")
    add("--hold-out", type=float, default=0.04, metavar="SHARE", help="default: %(default)s")
    add("--cache-gb", type=float, default=4, help="memory for decoded pictures (%(default)s)")
    add("--device", default="cpu", help="cpu or cuda")
    add("--bf16", action="store_true", help="much faster on CPUs with AVX-512 BF16")
    add("--no-imagenet", dest="imagenet", action="store_false", help="start from random weights")
    add("--from", dest="start_from", type=Path, metavar="FILE", help="start from a run's weights")
    add("--resume", action="store_true", help="carry on from the checkpoint")

    for name, command, text in (
        ("export", _export, "write a checkpoint as ONNX, with its spec"),
        ("convert", _convert, "write an SSD-Tensorflow checkpoint as ONNX, with its spec"),
    ):
        writer = commands.add_parser(name, help=text)
        writer.set_defaults(command=command)
        writer.add_argument("checkpoint", type=Path)
        writer.add_argument("output", type=Path)
        if command is _convert:
            writer.add_argument("--classes", type=_names, metavar="A,B", help="default: VOC's")
        else:
            text = "classes to miss less often, at the price of more false detections"
            writer.add_argument("--eager", type=_names, default=[], metavar="A,B", help=text)
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    args = _parser().parse_args(argv)
    torch.set_flush_denormal(True)  # denormal gradients are very slow on a CPU
    try:
        args.command(args)
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
