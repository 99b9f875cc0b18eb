"""A root whose splits are COCO JSON files."""

import json
import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

import stoker

from ..readers.coco_json import read_coco
from ..readers.errors import first_few
from ..readers.files import SPLIT_FOLDERS, SPLIT_OF, FileIndex, distinct_stems, fold
from .coco_files import home_of, split_of, subset_of
from .image_list import CocoIds, ImageList, image_path, mostly_missing

log = logging.getLogger(__name__)


class CocoFiles:
    """A JSON file for each split, and its images.

    Args:
        root: The data set's folder, or one of the files.
        files: Each split's.
        cache: For the parsed files.
    """

    def __init__(self, root: Path, files: Mapping[str, Path], cache: stoker.Cache) -> None:
        self.root, self._files, self._cache = home_of(root), files, cache

    def splits(self) -> list[str]:
        return list(self._files)

    def classes(self) -> list[str]:
        """For when `dataset.classes` is not set: the first split's categories, in order of id."""
        if not (names := read_coco(file := next(iter(self._files.values())), self._cache)["categories"].tolist()):
            raise stoker.DataError(file, "has no categories")
        return list(names)

    def category_ids(self, classes: Sequence[str]) -> list[int | str]:
        """Each class's id in the first file that has it."""
        ids: dict[str, int | str] = {}
        for file in self._files.values():
            with suppress(stoker.DataError):  # raised if that split is asked for
                ids = self._category_ids(file) | ids
        if ids and (unknown := [name for name in classes if fold(name) not in ids]):
            there = first_few(list(ids), 100)
            raise stoker.ConfigError(f"dataset.classes: no category is called {unknown[0]!r}. There are: {there}.")
        return [ids.get(fold(name), number) for number, name in enumerate(classes)]

    def has_images(self) -> bool:
        """Whether any of the files lists images of the root."""
        for file in self._files.values():
            with suppress(stoker.DataError):
                if any(path.startswith(f"{self.root}/") for path in self._find_images(file)[1]):
                    return True
        return False

    def read(self, split: str) -> ImageList:
        """A split's images."""
        log.info("The %s split is %s.", split, file := self._files[split])
        arrays = read_coco(file, self._cache)
        missing = None if len(arrays["boxes"]) else stoker.DataError(file, "has no annotations")
        coco_ids = CocoIds(np.array(arrays["image_ids"]), self._category_ids(file))
        return ImageList(subset_of(file), *self._find_images(file), [str(file)], arrays.copy, missing, coco_ids)

    def _category_ids(self, file: Path) -> dict[str, int | str]:
        arrays = read_coco(file, self._cache)
        return dict(zip(map(fold, arrays["categories"]), map(json.loads, arrays["category_ids"]), strict=True))

    def _find_images(self, file: Path) -> tuple[list[str], list[str]]:
        """Their ids and files. Labelling tools often write another machine's paths. The names alone are then used."""
        listed, folders = read_coco(file, self._cache)["files"].tolist(), self._image_folders(file)
        bare = [name.replace("\\", "/").rpartition("/")[2] for name in listed]
        for names in [listed, bare] if bare != listed and len(set(bare)) == len(set(listed)) else [listed]:
            for folder in folders:
                if not mostly_missing(found := list(map(FileIndex(folder).find, names))):
                    spelt = [there or name for there, name in zip(found, names, strict=True)]
                    return distinct_stems(list(map(image_path, spelt))), [os.path.join(folder, name) for name in spelt]  # noqa: PTH118
        raise stoker.DataError(
            file,
            f"lists images such as {bare[0][:200]!r}, but most are not in {first_few(list(map(str, folders)), 5)}. "
            "Give their folder as dataset.root, and this file as dataset.subsets.train, .val or .test",
        )

    def _image_folders(self, file: Path) -> list[Path]:
        """Where the names in `file` may start. A split's own folder comes first: two splits may use the same names."""
        names = subset_of(file), subset_of(file).replace("-dev", ""), *SPLIT_FOLDERS.get(split_of(file, self.root), ())
        homes = [FileIndex(home) for home in dict.fromkeys((self.root, home_of(file), file.parent))]
        places = [place for name in names for place in (f"{name}/", f"images/{name}/", f"{name}/images/")]
        folders = [home.first(place) for home in homes for place in places]
        for home in homes[::-1] if file.parent.name.casefold() in SPLIT_OF else homes:
            folders += [home.root, *map(home.first, ("images/", "data/", "JPEGImages/"))]
        return list(dict.fromkeys(filter(None, folders)))
