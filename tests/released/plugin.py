"""A plugin as it was written for the first release. It must run unchanged, so do not modernise it."""

from dataclasses import dataclass

import numpy as np
import torch

import stoker


class Shapes(stoker.Source):
    def __init__(self, count, classes, bad):
        self.count, self.class_count, self.bad = count, classes, bad

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        if index in self.bad:
            raise stoker.DataError(self.name(index), "is damaged")
        pixels = (np.arange(3 * 8 * 10).reshape(3, 8, 10) * (index + 3) % 251).astype(np.uint8)
        return {
            "image": stoker.Image(pixels),
            "mask": stoker.Mask(pixels[0] % 5),
            "boxes": stoker.Boxes(np.array([[1, 2, 4 + index % 3, 6]], np.float32), (8, 10)),
            "label": index % self.class_count,
            "weight": index / 4,
            "tensor": torch.tensor([index, 1]),
            "name": self.name(index),
            "pair": (index, "a"),
            "tokens": list(range(index % 3)),
            "meta": {"id": index, "parts": torch.arange(index % 3)},
            "crops": [{"x": index}, {"x": index + 1}],
            "absent": None,
        }

    def name(self, index):
        return f"shape{index}"

    def lengths(self):
        return np.arange(self.count) * 7 % 50

    def classes(self):
        return np.arange(self.count) % self.class_count


class ShapeData(stoker.DataModule):
    def __init__(self, root=None, count=22, classes=2, bad=(), **options):
        super().__init__(root, **options)
        self.count, self.classes, self.bad = count, classes, bad

    def splits(self):
        return ["train"]

    def describe(self):
        return {"classes": [f"class{number}" for number in range(self.classes)]}

    def open(self, split):
        return Shapes(self.count, self.classes, self.bad)

    def write_demo(self, folder):
        (folder / "nothing").touch()


@stoker.register("released_draw")
@dataclass
class Draw(stoker.Transform):
    """Notes what each kind of generator gives."""

    key: str = "draw"

    def __call__(self, sample, rng):
        rows = [rng] if self.stage == "sample" else [rng, *stoker.row_generators(rng)]
        sample[self.key] = torch.tensor([row.integers(1 << 40) for row in rows])
        return sample


@stoker.register("released_global_draw")
class GlobalDraw(stoker.Transform):
    uses_global_rng = True

    def __call__(self, sample, rng):
        return {**sample, "global_draw": int(np.random.randint(1 << 30))}


class Classifier(stoker.Model):
    def __init__(self, info, optimizer=None):
        super().__init__(info, optimizer)
        nn = torch.nn
        self.network = nn.Sequential(nn.Flatten(), nn.Dropout(0.2), nn.Linear(3 * 6 * 6, len(info.classes)))

    def loss(self, batch):
        return torch.nn.functional.cross_entropy(self.network(batch["image"]), batch["label"])

    def evaluate(self, batch):
        loss = torch.nn.functional.cross_entropy(self.network(batch["image"]), batch["label"], reduction="none")
        return {"loss": loss, "weight": batch["weight"]}
