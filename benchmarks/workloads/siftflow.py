"""SIFT Flow: 640 images; height and width scaled by 0.5 to 1.5, cropped or padded to 256, and mirrored."""

import functools
import itertools
import shutil
from pathlib import Path

import numpy as np
import PIL.Image
import scipy.io
import torch
from torch.utils.data import Dataset
from torchvision import tv_tensors
from torchvision.transforms import v2

from benchmarks.workload import Peer, Workload
from stoker.datamodules.siftflow.demo import write_demo
from stoker.storage import digest

IMAGES = 640
BATCH_SIZE = 16


class InMemory(Dataset[dict[str, torch.Tensor]]):
    """Every image and mask decoded once into uint8 tensors, and augmented with torchvision v2."""

    def __init__(self, root: Path) -> None:
        images, masks = [], []
        for path in sorted((root / "Images").glob("*/*.jpg")):
            with PIL.Image.open(path) as image:
                images.append(v2.functional.pil_to_tensor(image.convert("RGB")))
            stored = scipy.io.loadmat(_labels_of(path), variable_names=["S"])["S"]
            masks.append(torch.from_numpy(np.ascontiguousarray(stored, np.uint8) - 1))  # void wraps round to 255
        self.images, self.masks = images, masks
        self.augment = v2.Compose(
            [
                v2.RandomCrop(256, pad_if_needed=True, fill={tv_tensors.Image: 128, tv_tensors.Mask: 255}),
                v2.RandomHorizontalFlip(),
            ]
        )

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        image, mask = tv_tensors.Image(self.images[index]), tv_tensors.Mask(self.masks[index])
        size = (torch.tensor(mask.shape) * (0.5 + torch.rand(2))).round().int().tolist()
        # Stoker antialiases. The peer is spared that work.
        image, mask = self.augment(v2.functional.resize(image, size, antialias=False), v2.functional.resize(mask, size))
        return {
            "image": image.as_subclass(torch.Tensor).float().sub_(128),
            "label": mask.as_subclass(torch.Tensor).long(),
        }


def prepare(scratch: Path, data: Path | None) -> Workload:
    root = scratch / f"siftflow-{digest(str(data.resolve()))[:8] if data else 'generated'}"
    if not (root / "train.txt").exists():
        shutil.rmtree(root, ignore_errors=True)
        if data:
            _repeat(data, root)
        else:
            write_demo(root, train=IMAGES, test=0)
            (root / "TestSet1.txt").unlink()
        (root / "train.txt").write_text("".join(f"{path.stem}\n" for path in sorted(root.glob("Images/*/*.jpg"))))
    return Workload(
        dataset="siftflow",
        overrides=[f"dataset.root={root}", "dataset.val_fraction=0", f"loader.batch_size={BATCH_SIZE}"],
        batch_size=BATCH_SIZE,
        peers={"tensors in RAM, torchvision v2": Peer(functools.partial(InMemory, root))},
        files=f"{IMAGES} {'real images (repeated if there are fewer)' if data else 'generated images'}",
    )


def _repeat(data: Path, root: Path) -> None:
    images = sorted(data.glob("Images/*/[!.]*.jpg"))
    if not images:
        raise SystemExit(f"{data} has no Images/*/*.jpg. Give SIFT Flow's official folder.")
    for folder in ("Images", "SemanticLabels"):
        (root / folder / "all").mkdir(parents=True)
    for number, image in zip(range(IMAGES), itertools.cycle(images)):
        copy = root / "Images" / "all" / f"{number:03d}.jpg"
        shutil.copyfile(image, copy)
        shutil.copyfile(_labels_of(image), _labels_of(copy))


def _labels_of(image: Path) -> Path:
    return image.parents[2] / "SemanticLabels" / image.parent.name / f"{image.stem}.mat"
