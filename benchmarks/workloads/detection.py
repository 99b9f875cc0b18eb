"""Detection: VOC-sized photographs with 2,000 proposals each; batch 1; one of five scales, and a flip."""

import random
import shutil
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import PIL.Image
import scipy.io
import torch
import xxhash
from numpy.typing import NDArray
from torch.utils.data import Dataset
from torchvision import tv_tensors
from torchvision.transforms import v2

import stoker

from ..data.photographs import decode_only, write_generated
from ..workload import Peer, Workload

IMAGES = 312
PROPOSALS = 2000
SCALES = ((608, 800), (496, 656), (400, 544), (720, 960), (864, 1152))
BGR_MEAN = (102.9801, 115.9465, 122.7717)
MIN_SIDE = 21
CLASSES = [f"class{number}" for number in range(20)]

_PROPOSAL_FILE = "SelectiveSearchBenchtrainval.mat"


def prepare(scratch: Path, data: Path | None) -> Workload:
    """The first photographs of the VOC folder `data`, repeated if they are few, with generated proposals."""
    photographs = _photographs(data) if data else []
    key = xxhash.xxh3_64_hexdigest(repr([stoker.file_identity(path) for path in photographs]).encode())
    root = scratch / f"detection-{key}"
    if not (root / "complete").exists():
        _write(root, photographs)
    files = f"{len(photographs)} real photographs as {IMAGES} files" if data else f"{IMAGES} generated JPEGs"
    return Workload(
        dataset="detection",
        overrides=[f"dataset.root={root}", f"dataset.classes=[{','.join(CLASSES)}]"],
        batch_size=1,
        peers={"PIL and torchvision v2": Peer(partial(PillowDataset, root))},
        files=f"{files}, with {PROPOSALS:,} generated proposals each",
        floor=partial(decode_only, sorted(map(str, (root / "JPEGImages").iterdir()))),
    )


def _photographs(data: Path) -> list[Path]:
    found = [path for path in stoker.visible_entries(data / "JPEGImages") if path.suffix.lower() == ".jpg"]
    if not found:
        raise stoker.ConfigError(f"{data / 'JPEGImages'} has no .jpg files.")
    return found[:IMAGES]


def _write(root: Path, photographs: list[Path]) -> None:
    rng = np.random.default_rng(0)
    for name in ("JPEGImages", "Annotations", "ImageSets/Main"):
        (root / name).mkdir(parents=True, exist_ok=True)
    ids, cells = [f"{number:06d}" for number in range(IMAGES)], np.empty((1, IMAGES), object)
    for number, name in enumerate(ids):
        path = root / f"JPEGImages/{name}.jpg"
        if photographs:
            shutil.copyfile(photographs[number % len(photographs)], path)
        else:
            write_generated(path, number, rng)
        with PIL.Image.open(path) as image:
            cells[0, number] = _boxes(image.height, image.width, rng)
        (root / f"Annotations/{name}.xml").write_text(
            f"<annotation><object><name>{CLASSES[number % len(CLASSES)]}</name><bndbox>"
            "<xmin>1</xmin><ymin>1</ymin><xmax>50</xmax><ymax>50</ymax></bndbox></object></annotation>"
        )
    (root / "ImageSets/Main/trainval.txt").write_text("\n".join(ids))
    scipy.io.savemat(root / _PROPOSAL_FILE, {"boxes": cells, "images": np.array(ids, object)})
    (root / "complete").touch()


def _boxes(height: int, width: int, rng: np.random.Generator) -> NDArray[np.uint16]:
    """1-based y1, x1, y2, x2. As with selective search, some are under the minimum size."""
    sides = rng.integers(min(16, height, width), (height + 1, width + 1), (PROPOSALS, 2))
    starts = rng.integers(0, np.array([height, width]) - sides + 1)
    return np.hstack([starts + 1, starts + sides]).astype(np.uint16)


class PillowDataset(Dataset[dict[str, Any]]):
    """Labels and filtered proposals are held in memory. Pixels stay bytes until they have been resized."""

    def __init__(self, root: Path) -> None:
        ids = (root / "ImageSets/Main/trainval.txt").read_text().split()
        self.paths = [root / f"JPEGImages/{name}.jpg" for name in ids]
        self.labels = torch.full((len(ids), len(CLASSES)), -1.0)
        for row, name in enumerate(ids):
            for node in ElementTree.parse(root / f"Annotations/{name}.xml").findall("object/name"):
                self.labels[row, CLASSES.index(str(node.text))] = 1
        self.boxes = []
        for matrix in scipy.io.loadmat(root / _PROPOSAL_FILE)["boxes"].ravel():
            boxes = torch.from_numpy(matrix[:, [1, 0, 3, 2]].astype(np.float32)) - torch.tensor([1, 1, 0, 0])
            self.boxes.append(boxes[(boxes[:, 2:] - boxes[:, :2] >= MIN_SIDE).all(1)])
        self.flip = v2.RandomHorizontalFlip()
        self.mean = torch.tensor(BGR_MEAN)[:, None, None]

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> dict[str, Any]:
        image = v2.functional.to_image(PIL.Image.open(self.paths[index]).convert("RGB"))
        height, width = image.shape[-2:]
        proposals = self.boxes[index]
        originals = torch.cat([torch.tensor([[0.0, 0, width, height]]), proposals[torch.randperm(len(proposals))]])
        boxes = tv_tensors.BoundingBoxes(originals, format="XYXY", canvas_size=(height, width))
        image, boxes = self.flip(image, boxes)
        limit = random.choice(SCALES)
        factor = min(limit[0] / height, limit[1] / width)
        size = [round(height * factor), round(width * factor)]
        pixels = v2.functional.resize(image.as_subclass(torch.Tensor).flip(0), size)
        return {
            "image": pixels.to(torch.float32, memory_format=torch.contiguous_format).sub_(self.mean),
            "rois": v2.functional.resize(boxes, size).as_subclass(torch.Tensor),
            "originals": originals,
            "labels": self.labels[index],
        }
