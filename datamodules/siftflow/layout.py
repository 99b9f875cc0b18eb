"""Recognising `dataset.root`, and pairing a folder's images with their masks."""

import logging
import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import stoker

from ..lists import first_few
from ..media_files import IMAGES, distinct_stems, warn_of_unused
from ..paths import SPLIT_FOLDERS
from .labels import GEOMETRIC, SEMANTIC, VOID, Legend
from .pixels import Files
from .source import Pairs
from .splits import ListedSplits, find_lists
from .torch_file import TorchFile

log = logging.getLogger(__name__)

MAX_FOLDER_DEPTH = 16

_OFFICIAL = {
    "semantic": ("SemanticLabels", Legend.from_one(SEMANTIC, void=(0,))),
    "geometric": ("GeoLabels", Legend.from_one(GEOMETRIC, void=(-1, 0))),
}
_MASK_FOLDERS = ("masks", "labels", "annotations")
_DOWNLOAD, _TORCH_FILE, _CLASSES_FILE = "SiftFlowDataset", "siftflow.t7", "classes.txt"
_LABELLED = re.compile(rf"/({'|'.join(_MASK_FOLDERS)}|SemanticLabels)/", re.IGNORECASE)


def find_layout(root: Path, labels: str, lists: Path | None) -> "Folders | TorchFile":
    finder = stoker.FileFinder(root)
    if inner := finder.find(_DOWNLOAD):
        return find_layout(inner, labels, lists)
    if any(finder.find(folder) for folder, _ in _OFFICIAL.values()):
        return _official(finder, labels, lists)
    if labels != "semantic":
        raise stoker.ConfigError(f"dataset.labels={labels} needs the official folder, and {root} has no GeoLabels/.")
    if file := (root if root.is_file() else finder.find(_TORCH_FILE)):
        if lists:
            raise stoker.ConfigError(f"dataset.lists does not apply to {file}, which holds its own splits.")
        return TorchFile(file)
    return _plain(finder, lists)


def images_alone(root: Path, classes: Sequence[str]) -> "Folders | None":
    """A root with no sign of labels, as the test split of a model of `classes`. Its images may be in `images`."""
    finder = stoker.FileFinder(root)
    signs = (_DOWNLOAD, _TORCH_FILE, _CLASSES_FILE, *_MASK_FOLDERS, *(folder for folder, _ in _OFFICIAL.values()))
    if not root.is_dir() or any(map(finder.find, signs)):
        return None
    images = finder.find("images")
    names = [name for name, _ in _walk(root, "", set())]
    if not images and (not any(map(IMAGES.fits, names)) or any(map(_LABELLED.search, names))):
        return None
    if images:
        beside = (name for name in names if IMAGES.fits(name) and not name.startswith(f"{images.name}/"))
        warn_of_unused(root, beside, f"in {images.name}/")
    return Folders(
        Legend(dict(enumerate(classes)), (VOID,)), {"test": Part(images or root, root / "masks", ".png")}, {}
    )


def _official(finder: stoker.FileFinder, labels: str, lists: Path | None) -> "Folders":
    name, legend = _OFFICIAL[labels]
    images, masks = finder.find("Images"), finder.find(name)
    if images is None or masks is None:
        raise stoker.DataError(finder.root, f"has no {name if images else 'Images'} folder. It comes with the download")
    found = _lists_in(lists, finder.root)
    if not found:
        log.warning("%s has no TestSet1.txt, so scores are not those of the official test set.", finder.root)
    return Folders(legend, {"train": Part(images, masks, ".mat")}, found)


def _plain(finder: stoker.FileFinder, lists: Path | None) -> "Folders":
    root = finder.root

    def part(above: str = ".", below: str = ".") -> Part | None:
        if not (images := finder.find(f"{above}/images/{below}")):
            return None
        masks = next(filter(None, (finder.find(f"{above}/{name}/{below}") for name in _MASK_FOLDERS)), None)
        return Part(images, masks or root / above / "masks" / below, ".png")

    parts = {}
    for split, names in SPLIT_FOLDERS.items():
        if found := next(filter(None, (part(above=name) or part(below=name) for name in names)), None):
            parts[split] = found
    whole, classes = part(), finder.find(_CLASSES_FILE)
    if not (parts or whole):
        raise stoker.ConfigError(
            f"dataset.root: {root} has no images folder. Give SIFT Flow's folder (with Images/ and SemanticLabels/), "
            "a .t7 file, or a folder with images/, masks/ and classes.txt."
        )
    if classes is None:
        raise stoker.DataError(
            root,
            "has neither SemanticLabels/ nor classes.txt. For your own masks, name the classes in classes.txt: "
            f"one on each row, for the values from 0 on ({VOID} is void)",
        )
    listed = _lists_in(lists, root)
    if whole and (listed or not parts):
        return Folders(Legend.read(classes), {"train": whole}, listed)
    if lists:
        raise stoker.ConfigError(f"dataset.lists does not apply to {root}, which has a folder for each split.")
    is_on_disk = os.path.isdir(root)  # noqa: PTH112
    readable = [entry for entry in stoker.visible_entries(root) if not is_on_disk or os.access(entry, os.R_OK)]
    beside = [part(above=entry.name) for entry in readable]
    others = [other.images for other in beside if other and other.masks.is_dir()]
    _check_covered(root, parts, [whole.images, *others] if whole else others)
    return Folders(Legend.read(classes), parts, {})


def _check_covered(root: Path, parts: dict[str, "Part"], folders: list[Path]) -> None:
    """A folder called `train` or `test` may be one category among others, and no split."""
    used = {part.images.resolve() for part in parts.values()}
    left = [path for folder in folders if folder.resolve() not in used for _, path in _walk(folder, "", used)]
    if left := [path for path in left if IMAGES.fits(path.name)]:
        splits = ", ".join(str(part.images.relative_to(root)) for part in parts.values())
        first = first_few([str(path.relative_to(root)) for path in left])
        raise stoker.DataError(
            root,
            f"has split folders ({splits}) that leave out {len(left)} images: {first}\n"
            "Move those into a split or away. If the folders are not splits, rename them, "
            "or keep everything below images/ and list the test images in test.txt.",
        )


def _lists_in(chosen: Path | None, root: Path) -> dict[str, Path]:
    found = find_lists(chosen or root)
    if chosen and not found:
        raise stoker.ConfigError(f"dataset.lists: {chosen} is not a folder with trainval.txt, test.txt or the like.")
    return found


class Part(NamedTuple):
    """A folder of images, and one of masks that have the same paths but for `suffix`."""

    images: Path
    masks: Path
    suffix: str


class Folders:
    """A part for each split, or one part that lists share out."""

    def __init__(self, legend: Legend, parts: dict[str, Part], lists: dict[str, Path]) -> None:
        self.legend = legend
        self._parts = parts
        self._images = {split: _images_by_name(part) for split, part in parts.items()}
        self._listed = ListedSplits(list(self._images["train"]), lists, parts["train"].images) if lists else None

    def splits(self) -> list[str]:
        return self._listed.splits() if self._listed else list(self._parts)

    def pairs(self, split: str) -> Pairs:
        origin = "train" if self._listed else split
        part, images = self._parts[origin], self._images[origin]
        if not images:
            raise stoker.DataError(part.images, f"holds no image ({', '.join(IMAGES.suffixes)})")
        names = self._listed.names(split) if self._listed else list(images)
        finder = stoker.FileFinder(part.masks)
        found = [finder.find(name + part.suffix) for name in names]
        missing = None
        if names and not any(found):
            missing = stoker.DataError(part.masks, f"has no mask of the {split} split, such as {names[0]}{part.suffix}")
        # A mask that is missing keeps the path it should have, and is reported when its sample is read.
        masks = [path or part.masks / (name + part.suffix) for name, path in zip(names, found, strict=True)]
        shared = len(posixpath.commonpath([posixpath.dirname(name) for name in images]))
        short = [name[shared:].removeprefix("/") for name in names]
        return Pairs(short, Files([images[name] for name in names]), Files(masks), missing)


def _images_by_name(part: Part) -> dict[str, Path]:
    """Keyed by the path below the folder, without its suffix unless there are no masks and two files need it."""
    files = dict(_walk(part.images, "", set()))
    names = list(filter(IMAGES.fits, files))
    stems = distinct_stems(names)
    if part.masks.is_dir() and (twin := next((name for name in stems if name in files), None)):
        other = next(
            (name for name in names if name != twin and Path(name).with_suffix("") == Path(twin).with_suffix("")), None
        )
        if other:
            raise stoker.DataError(files[other], f"would share its mask with {files[twin].name}. Rename or remove one")
    warn_of_unused(part.images, (name for name in files if not IMAGES.fits(name)), "images")
    return {stem: files[name] for stem, name in zip(stems, names, strict=True)}


def _walk(folder: Path, prefix: str, visited: set[Path]) -> Iterator[tuple[str, Path]]:
    if prefix.count("/") > MAX_FOLDER_DEPTH:
        raise stoker.DataError(folder, f"is nested deeper than the limit of {MAX_FOLDER_DEPTH} folders")
    visited.add(folder.resolve())  # links are followed, but not round in circles
    for path in stoker.visible_entries(folder):
        if IMAGES.fits(path.name) or not path.is_dir():
            yield prefix + path.name, path
        elif path.resolve() not in visited:
            yield from _walk(path, f"{prefix}{path.name}/", visited)
