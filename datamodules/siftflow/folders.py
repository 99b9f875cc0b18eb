"""Folders of images and masks: SIFT Flow's own, anybody's, and new images without masks."""

import logging
import posixpath
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

import stoker

from ..readers.errors import first_few, refuse_unless
from ..readers.files import IMAGES, SPLIT_FOLDERS, FileIndex, ImageIds, files_below, grouped, media_below, stem
from ..readers.lists import listed_images
from ..readers.pictures import copies_of_one_picture
from .labels import GEOMETRIC, SEMANTIC, VOID, Legend
from .source import Pairs, PixelFiles

log = logging.getLogger(__name__)

OFFICIAL = {
    "semantic": ("SemanticLabels/", Legend(dict(enumerate(SEMANTIC, 1)), void=(0,))),
    "geometric": ("GeoLabels/", Legend(dict(enumerate(GEOMETRIC, 1)), void=(-1, 0))),
}
_IMAGE_FOLDERS = ("images", "JPEGImages", "imgs")
_MASK_FOLDERS = ("masks", "SegmentationClass", "labels", "annotations")
_LISTS = {"train": ("train.txt", "trainval.txt"), "val": ("val.txt",), "test": ("test.txt", "TestSet1.txt")}
_SIGN_OF_LABELS = re.compile(
    rf"(?i)(^|/)({'|'.join(_MASK_FOLDERS)}|train_masks|SemanticLabels|GeoLabels|SiftFlowDataset)/"
    r"|^(classes\.txt|siftflow\.t7)$"
)


class FolderPair(NamedTuple):
    """A folder of images, and one of masks that have the same paths but for `suffix`."""

    images: Path
    masks: Path
    suffix: str = ".png"

    def image_ids(self, accept: Collection[str]) -> ImageIds:
        return ImageIds([name for name in media_below(self.images, IMAGES, accept) if not _is_mask(name, self.suffix)])


class MaskFolders:
    """Images and masks in folders.

    Args:
        legend: What the masks' values stand for.
        folders: A pair for each split, or only one for train if `lists` share it out.
        lists: Each split's list. Without one of its own, train is all the rest.
        accept: `dataset.accept`.
    """

    def __init__(
        self, legend: Legend, folders: dict[str, FolderPair], lists: dict[str, Path], accept: Collection[str]
    ) -> None:
        self.legend, self._folders, self._lists = legend, folders, lists
        self._images = {split: pair.image_ids(accept) for split, pair in folders.items()}
        self.splits = list(dict.fromkeys([*folders, *lists]))

    def pairs(self, split: str) -> Pairs:
        """The split's images and masks. A mask that is missing is reported when its sample is read."""
        origin = "train" if self._lists else split
        (images, masks, suffix), id_of = self._folders[origin], self._images[origin].id_of
        if not id_of:
            raise stoker.DataError(images, f"holds no image ({', '.join(IMAGES.suffixes)})")
        twins = max(grouped(map(stem, id_of), id_of).values(), key=len)
        if len(twins) > 1 and masks.is_dir():
            raise stoker.DataError(images / twins[1], f"would share its mask with {twins[0]}. Rename or remove one")
        files = self._train() if split == "train" else self._listed(split) if self._lists else list(id_of)
        wanted = [id_of[file] + suffix for file in files]
        found = list(map(FileIndex(masks).find, wanted))
        remedy = "If their names end otherwise, say how, as in dataset.mask_suffix=_mask.gif"
        missing = stoker.DataError(masks, f"has no mask of the {split} split, such as {first_few(wanted, 1)}. {remedy}")
        shared = len(posixpath.commonpath(set(map(posixpath.dirname, id_of))))
        return Pairs(
            np.array([id_of[file][shared:].removeprefix("/") for file in files]),
            PixelFiles([f"{images}/{file}" for file in files]),
            PixelFiles([f"{masks}/{name or lacking}" for name, lacking in zip(found, wanted, strict=True)]),
            missing if files and not any(found) else None,
            copies_of_one_picture(list(map(id_of.__getitem__, files))) if split == "train" and stem(suffix) else None,
        )

    def _train(self) -> list[str]:
        own = self._lists.get("train")
        others = [split for split in self._lists if not own or (own.stem.casefold(), split) == ("trainval", "val")]
        taken = {file for split in others for file in self._listed(split)}
        return [file for file in (self._listed("train") if own else self._images["train"].id_of) if file not in taken]

    def _listed(self, split: str) -> list[str]:
        if not (rows := listed_images(file := self._lists[split], self._images["train"])):
            raise stoker.DataError(file, "lists no image")
        if missing := [f"{row[:120]!r} (line {line})" for line, row, found in rows if not found]:
            reason = f"{len(missing)} of {len(rows)} listed images are missing from {self._folders['train'].images}"
            raise stoker.DataError(file, f"{reason}: {first_few(missing)}\nRestore them, or remove them from the list.")
        return list(dict.fromkeys(found for _, _, found in rows))


def official_folders(files: FileIndex, labels: str, lists: Path | None, accept: Collection[str]) -> MaskFolders:
    """SIFT Flow as downloaded, with its `semantic` or its `geometric` labels."""
    name, legend = OFFICIAL[labels]
    images, masks = files.first("Images/"), files.first(name)
    if images is None or masks is None:
        raise stoker.DataError(files.root, f"has no folder {name if images else 'Images/'}. It comes with the download")
    return MaskFolders(legend, {"train": FolderPair(images, masks, ".mat")}, _find_lists(lists, files), accept)


def own_folders(
    files: FileIndex, lists: Path | None, suffix: str, legend: Legend | None, accept: Collection[str]
) -> MaskFolders:
    """`images/` and `masks/`, perhaps with split folders above or below. Without a `legend`, a file has the classes."""
    root, whole, splits = files.root, _pair(files, suffix), {}
    for split, names in SPLIT_FOLDERS.items():
        pairs = (_pair(files, suffix, above=f"{name}/") or _pair(files, suffix, below=f"{name}/") for name in names)
        if found := list(filter(None, pairs)):
            splits[split] = found[0]
    if not (splits or whole):
        raise stoker.ConfigError(
            f"dataset.root: {root} has no images folder. Give SIFT Flow's folder (with Images/ and SemanticLabels/), "
            "a .t7 file, or a folder with images/, masks/ and classes.txt. For masks that lie beside their images, "
            f"say how their names end, as in dataset.mask_suffix=_mask.png. {files.contents()}"
        )
    legend = legend or _legend_in(files)
    if ((listed := _find_lists(lists, files)) or not splits) and whole:
        return MaskFolders(legend, {"train": whole}, listed, accept)
    if lists:
        raise stoker.ConfigError(f"dataset.lists does not apply to {root}, which has a folder for each split.")
    # A folder called train or test may be one category among others, and no split.
    others = [whole.images] if whole else []
    for name in files.names():
        with suppress(stoker.DataError):  # it is somebody else's
            if name[-1] == "/" and (pair := _pair(files, suffix, above=name)) and pair.masks.is_dir():
                others.append(pair.images)
    left = _images_outside([pair.images for pair in splits.values()], others, root)
    if left := [name for name in dict.fromkeys(left) if not _is_mask(name, suffix)]:
        raise stoker.DataError(
            root,
            f"has split folders that leave out {len(left)} images: {first_few(left)}\nMove those into a split or away. "
            "If the folders are not splits, rename them, or keep all in images/ and list the test images in test.txt.",
        )
    return MaskFolders(legend, splits, {}, accept)


def new_images(files: FileIndex, classes: Sequence[str], suffix: str, accept: Collection[str]) -> MaskFolders | None:
    """A root with no sign of labels, as the test split of a model of `classes`. Its images may be in `images/`."""
    if not files.root.is_dir() or any(map(_SIGN_OF_LABELS.search, files.names())):
        return None
    if stem(suffix) and any(_is_mask(name, suffix) for name in files_below(files.root)):
        return None
    if (images := files.first("images/")) is None:
        names = files_below(images := files.root)
        if any(map(_SIGN_OF_LABELS.search, names)) or not any(map(IMAGES.fits, names)):
            return None
    if left := _images_outside([images], [files.root], files.root):
        refuse_unless("unused", accept, files.root, f"has images outside {images.name}/: {first_few(left)}. Move them")
    legend = Legend(dict(enumerate(classes)), (VOID,))
    return MaskFolders(legend, {"test": FolderPair(images, files.root / "masks")}, {}, accept)


def _legend_in(files: FileIndex) -> Legend:
    if file := files.first("classes.txt", "train/_classes.csv"):  # the second is Roboflow's
        return Legend.read(file)
    if file := files.first("labelmap.txt"):  # CVAT's
        return Legend.of_colors(file)
    remedy = f"Name a class on each row of it, for the values from 0 on ({VOID} is void), or set dataset.colors"
    raise stoker.DataError(files.root, f"has neither SemanticLabels/ nor classes.txt. {remedy}")


def _is_mask(name: str, suffix: str) -> bool:
    """Only a `suffix` that is more than a file's ending tells masks from images."""
    return bool(stem(suffix)) and name.casefold().endswith(suffix.casefold())


def _pair(files: FileIndex, suffix: str, above: str = "", below: str = "") -> FolderPair | None:
    images = files.first(*(f"{above}{name}/{below}" for name in _IMAGE_FOLDERS))
    masks = files.first(*(f"{above}{name}/{below}" for name in _MASK_FOLDERS), f"{above[:-1]}_masks/")
    if stem(suffix):  # masks may then lie beside their images, which need no folder of their own
        images = images or (None if below else files.first(above) if above else files.root)
        masks = masks or images
    return FolderPair(images, masks or files.root / f"{above}masks/{below}", suffix) if images else None


def _images_outside(used: Sequence[Path], folders: Sequence[Path], root: Path) -> list[str]:
    paths = (f"{folder}/{name}" for folder in folders if folder not in used for name in files_below(folder))
    starts = tuple(f"{folder}/" for folder in used)
    return [path.removeprefix(f"{root}/") for path in paths if IMAGES.fits(path) and not path.startswith(starts)]


def _find_lists(chosen: Path | None, root: FileIndex) -> dict[str, Path]:
    files = FileIndex(chosen or (None if root.find("images/") else root.first("ImageSets/Segmentation/")) or root.root)
    found = {split: file for split, names in _LISTS.items() if (file := files.first(*names))}
    if chosen and not found:
        raise stoker.ConfigError(f"dataset.lists: {chosen} is not a folder with trainval.txt, test.txt or the like.")
    log.info("The lists in %s are: %s.", files.root, ", ".join(file.name for file in found.values()) or "none")
    return found
