"""A root whose splits are COCO JSON files."""

import json
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

import stoker

from ..listed_files import find_files
from ..lists import first_few, warn_of_overlap
from ..media_files import distinct_stems
from .annotations import Annotations, Index
from .coco_files import home_of, image_folders, subset_of
from .coco_json import read_index
from .listing import CocoIds, Listing, image_path, mostly_missing

log = logging.getLogger(__name__)

_fold = stoker.FileFinder.fold


class Coco:
    """`files` has each split's. If the user `picks_classes`, the objects of other categories are left out."""

    def __init__(self, root: Path, files: Mapping[str, Path], picks_classes: bool, cache: stoker.Cache) -> None:
        self.root = home_of(root)
        self._files, self._picks_classes, self._cache = files, picks_classes, cache
        self._indexes: dict[Path, Index] = {}
        self._found: dict[Path, tuple[list[str], list[Path]]] = {}

    def splits(self) -> list[str]:
        return list(self._files)

    def classes(self) -> list[str]:
        """Those of the first split in order of id, then any that only the others have."""
        classes = {_fold(name): name for name in self._index(next(iter(self._files.values())))["names"].tolist()}
        for file, index in self._readable().items():
            used = index["names"][np.unique(index["name_of"])].tolist()
            if others := {_fold(name): name for name in used if _fold(name) not in classes}:
                log.warning("%s has classes with no image to train on: %s.", file, first_few(list(others.values())))
                classes |= others
        if not classes:
            raise stoker.DataError(next(iter(self._files.values())), "has no categories")
        return list(classes.values())

    def category_ids(self, classes: Sequence[str]) -> list[int | str]:
        ids: dict[str, int | str] = {}
        for index in self._readable().values():
            ids = _category_ids(index) | ids
        if ids and (unknown := [name for name in classes if _fold(name) not in ids]):
            raise stoker.ConfigError(
                f"dataset.classes: no category is called {unknown[0]!r}. There are: {first_few(list(ids), 100)}."
            )
        return [ids.get(_fold(name), number) for number, name in enumerate(classes)]

    def has_images(self) -> bool:
        for file in self._files.values():
            with suppress(stoker.DataError):
                if any(path.is_relative_to(self.root) for path in self._images(file)[1]):
                    return True
        return False

    def ids(self, subset: str) -> list[str]:
        return next((self._images(file)[0] for file in self._files.values() if subset_of(file) == subset), [])

    def listing(self, split: str) -> Listing:
        file = self._files[split]
        index, (ids, images) = self._index(file), self._images(file)
        log.info("The %s split is %s.", split, file)
        if repeats := len(images) - len(set(map(str, images))):
            log.warning("%s lists %d image file(s) again under other ids, each with its own objects.", file, repeats)
        for other in self._files.values() if split == "train" else ():
            if other != file:
                with suppress(stoker.DataError):  # raised if that split is asked for
                    warn_of_overlap(list(map(str, images)), list(map(str, self._images(other)[1])), other)
        missing = None if len(index["boxes"]) else stoker.DataError(file, "has no annotations")
        coco_ids = CocoIds(np.array(index["image_ids"]), _category_ids(index))
        annotations = partial(self._annotations, file)
        return Listing(subset_of(file), ids, images, annotations, missing, coco_ids, np.array(index["sizes"]))

    def _annotations(self, file: Path, classes: Sequence[str]) -> Annotations:
        index = dict(self._index(file))
        known = set(map(_fold, classes))
        is_kept = np.array([_fold(name) in known for name in index["names"].tolist()], bool)[index["name_of"]]
        if not is_kept.all():
            if not self._picks_classes:
                others = first_few(index["names"][np.unique(index["name_of"][~is_kept])].tolist(), 5)
                raise stoker.DataError(
                    file,
                    f"has classes that the model was not trained on: {others}. Rename them, or name the model's "
                    "in dataset.classes to leave the others out",
                )
            index["offsets"] = np.concatenate([[0], np.cumsum(is_kept)])[index["offsets"]]
            index |= {key: index[key][is_kept] for key in ("boxes", "name_of", "difficult", "crowd")}
        return Annotations(index, self._images(file)[1], classes, file)

    def _index(self, file: Path) -> Index:
        if file not in self._indexes:
            self._indexes[file] = read_index(file, self._cache)
        return self._indexes[file]

    def _readable(self) -> dict[Path, Index]:
        indexes = {}
        for file in self._files.values():
            with suppress(stoker.DataError):  # raised if that split is asked for
                indexes[file] = self._index(file)
        return indexes

    def _images(self, file: Path) -> tuple[list[str], list[Path]]:
        """Their ids and their files."""
        if file not in self._found:
            self._found[file] = _find_images(file, self._index(file)["files"].tolist(), self.root)
        return self._found[file]


def _category_ids(index: Index) -> dict[str, int | str]:
    return dict(zip(map(_fold, index["names"].tolist()), map(json.loads, index["category_ids"].tolist()), strict=True))


def _find_images(file: Path, listed: list[str], root: Path) -> tuple[list[str], list[Path]]:
    """Labelling tools often write the paths of the machine that they ran on. The names alone are then used."""
    folders = image_folders(file, root)
    bare = [name.replace("\\", "/").rpartition("/")[2] for name in listed]
    for names in [listed, bare] if bare != listed and len(set(bare)) == len(set(listed)) else [listed]:
        for folder in folders:
            if not mostly_missing(found := find_files(folder, names)):
                spelt = [there or name for there, name in zip(found, names, strict=True)]
                return distinct_stems(list(map(image_path, spelt))), [folder / name for name in spelt]
    raise stoker.DataError(
        file,
        f"lists images such as {listed[0][:200]!r}, but most are not in {first_few(list(map(str, folders)), 5)}. "
        "Give their folder as dataset.root, and this file as dataset.subsets.train, .val or .test",
    )
