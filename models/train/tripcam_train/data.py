"""Labelled pictures from VOC folders and COCO JSON files, and folders of empty scenes."""

import json
import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import cv2
import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[Any]
Boxes = NDArray[np.floating]

_PICTURE_SUFFIXES = {".bmp", ".jpeg", ".jpg", ".png", ".webp"}
_VOC_NAMES = {
    "airplane": "aeroplane",
    "couch": "sofa",
    "dining table": "diningtable",
    "motorcycle": "motorbike",
    "potted plant": "pottedplant",
    "tv": "tvmonitor",
}


@dataclass(frozen=True)
class Object:
    """A labelled object. Its box is left, top, right, bottom in pixels."""

    name: str
    box: tuple[float, float, float, float]
    difficult: bool = False
    #: The box holds objects of this class that are not labelled one by one.
    crowd: bool = False


@dataclass(frozen=True)
class Picture:
    """An image file and its objects; without any, it teaches background."""

    path: Path
    objects: tuple[Object, ...]


@dataclass(frozen=True)
class Sample:
    """RGB pixels with boxes in those pixels, and each box's class index."""

    pixels: Pixels
    boxes: Boxes
    classes: NDArray[np.int64]
    difficult: NDArray[np.bool_]
    crowd: NDArray[np.bool_]


def read_voc(folder: Path, split: str) -> list[Picture]:
    """The pictures of `split`, or every annotated one if the folder has no `ImageSets/Main`."""
    sets = folder / "ImageSets" / "Main"
    if sets.is_dir():
        lines = (sets / f"{split}.txt").read_text().splitlines()
        stems = [line.strip() for line in lines if line.strip()]
    else:
        stems = sorted(p.stem for p in (folder / "Annotations").iterdir() if p.suffix == ".xml")
    images = {path.stem: path for path in (folder / "JPEGImages").iterdir()}
    pictures = []
    for stem in stems:
        annotation = folder / "Annotations" / f"{stem}.xml"
        if stem not in images:
            raise ValueError(f"{annotation} has no picture in {folder / 'JPEGImages'}")
        try:
            objects = tuple(map(_voc_object, ElementTree.parse(annotation).findall("object")))
        except (ElementTree.ParseError, ValueError) as error:
            raise ValueError(f"{annotation}: {error}") from error
        pictures.append(Picture(images[stem], objects))
    return pictures


def _voc_object(element: ElementTree.Element) -> Object:
    left, top, right, bottom = (
        float(element.findtext(f"bndbox/{key}", "")) for key in ("xmin", "ymin", "xmax", "ymax")
    )
    # VOC counts pixels from 1, both ends included.
    box = (left - 1, top - 1, right, bottom)
    return Object(element.findtext("name", "").strip(), box, element.findtext("difficult") == "1")


def read_coco(annotations: Path, images: Path) -> list[Picture]:
    """Every image that the JSON file lists."""
    table = json.loads(annotations.read_text())
    names = {category["id"]: category["name"] for category in table["categories"]}
    objects = defaultdict(list)
    for entry in table["annotations"]:
        x, y, width, height = entry["bbox"]
        name, box = names[entry["category_id"]], (x, y, x + width, y + height)
        objects[entry["image_id"]].append(Object(name, box, crowd=bool(entry.get("iscrowd"))))
    pictures = [Picture(images / i["file_name"], tuple(objects[i["id"]])) for i in table["images"]]
    for picture in pictures:
        if not picture.path.is_file():
            raise ValueError(f"{annotations} names {picture.path}, which is missing")
    return pictures


def read_empty(folder: Path) -> list[Picture]:
    """Every picture in or under the folder, as one without objects."""
    paths = sorted(p for p in folder.rglob("[!.]*") if p.suffix.lower() in _PICTURE_SUFFIXES)
    if not paths:
        raise ValueError(f"there are no pictures in {folder}")
    return [Picture(path, ()) for path in paths]


def hold_out(pictures: Sequence[Picture], share: float) -> tuple[list[Picture], list[Picture]]:
    """Splits into training and held-out pictures by file name, so the same way on every run."""
    held = [zlib.crc32(p.path.name.encode()) < share * 2**32 for p in pictures]
    return (
        [p for p, out in zip(pictures, held, strict=True) if not out],
        [p for p, out in zip(pictures, held, strict=True) if out],
    )


class Dataset:
    """Decodes pictures on first use, and keeps them shrunk in memory while there is room.

    Objects of other classes become background. COCO's names also stand for VOC's.
    """

    def __init__(
        self, pictures: Sequence[Picture], labels: Sequence[str], side: int, cache_bytes: float
    ) -> None:
        index = {name: i for i, name in enumerate(labels)}
        index = {coco: index[voc] for coco, voc in _VOC_NAMES.items() if voc in index} | index
        self._pictures = pictures
        self._objects = [[o for o in p.objects if o.name in index] for p in pictures]
        self.classes = [np.array([index[o.name] for o in os], np.int64) for os in self._objects]
        self._side = side
        self._room = cache_bytes
        self._cache: dict[int, Sample] = {}

    def __len__(self) -> int:
        return len(self._pictures)

    def __getitem__(self, index: int) -> Sample:
        if index in self._cache:
            return self._cache[index]
        path, objects = self._pictures[index].path, self._objects[index]
        pixels = cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)
        if pixels is None:
            raise ValueError(f"cannot read the picture {path}")
        scale = min(1.0, self._side / max(pixels.shape[:2]))
        method = cv2.INTER_AREA if scale < 0.6 else cv2.INTER_LINEAR
        sample = Sample(
            cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=method),
            np.array([o.box for o in objects], np.float32).reshape(-1, 4) * scale,
            self.classes[index],
            np.array([o.difficult for o in objects], bool),
            np.array([o.crowd for o in objects], bool),
        )
        if sample.pixels.nbytes <= self._room:
            self._room -= sample.pixels.nbytes
            self._cache[index] = sample
        return sample
