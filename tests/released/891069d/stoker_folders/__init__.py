"""A whole Stoker plugin: a data set, a step and a model. Their YAML is in `conf/`."""

from dataclasses import dataclass

import numpy as np
import PIL.Image
from torch import nn

import stoker


@stoker.register("random_shift")
@dataclass
class RandomShift(stoker.Geometric):
    """Move the picture by up to `pixels` along each axis."""

    pixels: int = 2

    def window(self, size, rng):
        top, left = rng.integers(-self.pixels, self.pixels + 1, size=2).tolist()
        return stoker.Window.crop(size, top, left, *size)


class Images(stoker.Source):
    def __init__(self, root, classes, cache):
        folders = [folder for folder in stoker.visible_entries(root) if folder.is_dir()]
        if unknown := [folder.name for folder in folders if folder.name not in classes]:
            raise stoker.DataError(root, f"has classes that the model was not trained on: {', '.join(unknown)}")
        files = [file for folder in folders for file in stoker.visible_entries(folder)]
        files = [file for file in files if file.suffix.lower() in PIL.Image.registered_extensions()]
        self.names = np.array([f"{file.parent.name}/{file.name}" for file in files])
        self.labels = np.array([classes.index(file.parent.name) for file in files])
        self.root, self.cache = root, cache

    def __len__(self):
        return len(self.names)

    def __getitem__(self, index):
        return {"image": stoker.Image.open(self.root / self.name(index), self.cache), "label": self.labels[index]}

    def name(self, index):
        return str(self.names[index])


class Folders(stoker.DataModule):
    """Images in one folder for each class. A sample has `image` and `label`."""

    name = "folders"

    def splits(self):
        return ["train"]  # val and test are held out of it

    def describe(self):
        return {"classes": [folder.name for folder in stoker.visible_entries(self.root) if folder.is_dir()]}

    def open(self, split):
        return Images(self.root, self.info.classes, self.cache)

    def write_demo(self, folder):
        for number, pixels in enumerate(np.random.default_rng(0).integers(160, size=(90, 24, 32, 3), dtype=np.uint8)):
            pixels[..., number % 3] += 40
            (home := folder / ("red", "green", "blue")[number % 3]).mkdir(exist_ok=True)
            PIL.Image.fromarray(pixels).save(home / f"{number}.png")


class Classifier(stoker.Model):
    """One convolution, an average and a linear layer."""

    monitor, monitor_mode = "val/accuracy", "max"

    def __init__(self, info, width: int = 16, optimizer=None):
        super().__init__(info, optimizer)
        features = nn.Conv2d(3, width, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
        self.network = nn.Sequential(*features, nn.Linear(width, len(info.classes)))

    def loss(self, batch):
        return nn.functional.cross_entropy(self.network(batch["image"]), batch["label"])

    def evaluate(self, batch):
        return {"accuracy": self.network(batch["image"]).argmax(1) == batch["label"]}
