"""The SIFT Flow datamodule."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Unpack

import numpy as np
from numpy.typing import NDArray

import stoker

from ..base import ClassData
from ..readers.files import IMAGES, FileIndex
from ..readers.pictures import MediaOpener, Orientation, as_picture
from .demo import write_demo
from .folders import OFFICIAL, MaskFolders, new_images, official_folders, own_folders
from .labels import VOID, Colors, Legend, Numbering
from .source import Pairs, Scenes, palette_faults
from .torch_file import TorchFile


class SiftFlow(ClassData[Pairs]):
    """Images with a class for every pixel: SIFT Flow, or your own images and masks.

    A sample has `image` [3,H,W] and `label` [H,W]: classes from 0, and 255 for void.

    Args:
        root: The download, a `.t7` file, or a folder with `images/`, `masks/` and `classes.txt`. Without it, demo
            data is used.
        labels: Which of SIFT Flow's two sets of labels to read.
        lists: The folder of `trainval.txt` and `test.txt`, where that is not the root.
        orientation: Whether masks were drawn on the stored pixels or on the picture that a viewer shows.
        bit_depth: How many bits 16-bit images use, such as 12.
        accept: The names of probable mistakes to read on past. Each error gives its own.
        mask_suffix: What follows an image's name in that of its mask, such as `_mask.gif`.
        colors: For masks in colour: each class's red, green and blue by its name, or a file of them.
    """

    name = "siftflow"
    target = "masks"
    write_demo = staticmethod(write_demo)

    def __init__(
        self,
        root: str | Path | None = None,
        labels: Literal["semantic", "geometric"] = "semantic",
        lists: str | Path | None = None,
        orientation: Orientation = "auto",
        bit_depth: int | None = None,
        accept: Sequence[str] = (),
        mask_suffix: str = ".png",
        colors: Colors | str | Path | None = None,
        **options: Unpack[stoker.DataOptions],
    ) -> None:
        super().__init__(root, accept, **options)
        if not IMAGES.fits(mask_suffix):
            raise stoker.ConfigError(f"dataset.mask_suffix: got {mask_suffix!r}; expected one such as _mask.png.")
        self.labels, self.lists, self.mask_suffix, self.colors = labels, lists, mask_suffix, colors
        self._opener = MediaOpener(self.cache, accept, bit_depth, orientation)

    @cached_property
    def _layout(self) -> MaskFolders | TorchFile:
        files = FileIndex(self.root)
        if self.has_trained_info and (unlabelled := new_images(files, self.class_names, self.mask_suffix, self.accept)):
            return unlabelled
        lists = files.option("dataset.lists", self.lists, is_folder=True) if self.lists else None
        files = FileIndex(files.first("SiftFlowDataset/") or self.root)
        if files.first(*(folder for folder, _ in OFFICIAL.values())):
            return official_folders(files, self.labels, lists, self.accept)
        if self.labels != "semantic":
            raise stoker.ConfigError(f"dataset.labels={self.labels} needs the official folder, with GeoLabels/.")
        if (file := self.root if self.root.is_file() else files.first("siftflow.t7")) and lists:
            raise stoker.ConfigError(f"dataset.lists does not apply to {file}, which holds its own splits.")
        colors = files.option("dataset.colors", own) if isinstance(own := self.colors, str | Path) else own
        legend = None if colors is None else Legend.of_colors(colors)
        return TorchFile(file) if file else own_folders(files, lists, self.mask_suffix, legend, self.accept)

    def splits(self) -> Sequence[str]:
        return self._layout.splits

    def default_val_fraction(self) -> float:
        return 0.2 if self.splits() == ["train"] else 0.0

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self.demo and "samples" not in state_dict and "/demo/" in state_dict["root"]:
            # In earlier releases the demo's files held the time of writing, so their fingerprint cannot be had again.
            now = {name: value for name, value in self.state_dict()["order"].items() if "fingerprint" in name}
            state_dict = state_dict | {"order": state_dict["order"] | now}
        super().load_state_dict(state_dict)

    def read_index(self, split: str) -> Pairs:
        return self._layout.pairs(split)

    def find_classes(self) -> list[str]:
        return list(self._layout.legend.names.values())

    def count_classes(self) -> NDArray[np.int64]:
        scenes = self._scenes("train")
        return scenes.pixel_counts(self.without_held_out(np.arange(len(scenes))))[: len(self.class_names)]

    def open(self, split: str) -> stoker.Source:
        scenes, class_list = self._scenes(split), self._layout.legend.silent_on_255
        # Masks of 0 and 255 would lose their foreground, and any model would then score perfectly.
        if class_list and self.has_labels(split) and scenes.is_one_class_and_void() and not self._train_has_void():
            raise stoker.DataError(
                class_list,
                f"the {split} masks hold one class and void, and nothing else. If 255 is a class, give each row its "
                "value, as in '0 background' and '255 thing'. If it is void, do the same and add '255 void'",
            )
        return scenes

    def sample_of(self, value: Any) -> dict[str, Any]:
        return {"image": as_picture(value, stoker.Image, self._opener.image)}

    def _scenes(self, split: str) -> Scenes:
        numbering = Numbering(self._layout.legend, self.class_names, self.root)
        return Scenes(self.index(split), numbering, self._opener, self._palette_faults)

    def _train_has_void(self) -> bool:
        """Beside several classes. A small split may then hold one class and void by chance."""
        train = "train" in self.splits() and self.has_labels("train") and self._scenes("train")
        return bool(train and not train.is_one_class_and_void() and train.pixel_counts(np.arange(len(train)))[VOID])

    @cached_property
    def _palette_faults(self) -> dict[str, str]:
        masks = []
        for split in (
            () if "palettes" in self.accept or self._layout.legend.colors else filter(self.has_labels, self.splits())
        ):
            with suppress(stoker.DataError):  # raised if that split is asked for
                masks.append(self.index(split).masks)
        return palette_faults([own for own in masks if own.are_images], self._opener)


class Masks(SiftFlow):
    """Anybody's images with a class for every pixel. It reads what `SiftFlow` does, with steps for any size."""

    name = "masks"

    def default_val_fraction(self) -> float:
        return 0 if "val" in (splits := self.splits()) or ("test" in splits and self.has_labels("test")) else 0.2
