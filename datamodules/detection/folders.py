"""A root without VOC's lists: images with an XML or a YOLO file each, or new images with neither."""

import os
import posixpath
import re
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path

import stoker

from ..readers.annotations import read_each
from ..readers.errors import first_few, refuse_unless
from ..readers.files import IMAGES, SPLIT_OF, SPLITS, FileIndex, distinct_stems, grouped, media_below, stem
from ..readers.lists import read_classes
from ..readers.yolo import DataYaml, read_labels
from .image_list import ImageList, read_xml

_IMAGES_FOLDER = re.compile(r"(?i)(.*/)?(?:images|JPEGImages)/(.*)")
_CLASS_LISTS = ("classes.txt", "obj.names", "labels/classes.txt", "train/_darknet.labels")


class AnnotatedFolders:
    """Splits come from YOLO's `data.yaml`, or else from folders called `train`, `val` and `test`.

    Args:
        root: The data set's folder, or its YAML file.
        names: `dataset.classes`, which names YOLO's class numbers where no file does.
        is_trained: A trained model needs no annotations. The test split is then all images.
        cache: For the parsed annotations.
        accept: `dataset.accept`.
    """

    def __init__(
        self, root: Path, names: Sequence[str], is_trained: bool, cache: stoker.Cache, accept: Collection[str]
    ) -> None:
        self.root = root if root.is_dir() else root.parent
        self._cache, self._accept, self._files = cache, accept, FileIndex(self.root)
        self._has_keypoints, self._suffix, self._ids_from = False, ".txt", ""
        if file := self._files.first("data.yaml", "data.yml", "dataset.yaml") if root.is_dir() else root:
            listed = DataYaml(file, accept)
            self._names, self._images, self._has_keypoints = listed.names, listed.images, listed.has_keypoints
            return
        if inside := sorted(found.parent for depth in ("*", "*/*") for found in root.glob(f"{depth}/ImageSets")):
            raise stoker.ConfigError(f"dataset.root: {root} has no ImageSets folder. Did you mean {inside[0]}?")
        file, start = self._files.first(*_CLASS_LISTS), self._files.find("JPEGImages/")
        self._names = {row.value: row.name for row in read_classes(file)} if file else dict(enumerate(names))
        images = [start + name for name in media_below(root / start, IMAGES, accept)]
        if not self._names or any(self._annotation(image, ".xml") for image in images):
            self._suffix = ".xml"
        if labelled := [image for image in images if self._annotation(image, self._suffix)]:
            self._images = self._by_folder(images, labelled)
        elif images and is_trained:
            self._images, self._ids_from = {"test": images}, f"{root}/{start}"
        else:
            yaml = min(root.glob("*.y*ml"), default=None)
            hint = f"Did you mean dataset.root={yaml}?" if yaml else self._files.contents()
            raise stoker.ConfigError(
                f"dataset.root: {root} has no images with VOC XML, COCO JSON or YOLO labels. YOLO also needs "
                f"data.yaml, another YAML file as the root, or classes.txt. {hint}"
            )

    def splits(self) -> list[str]:
        return [split for split in SPLITS if split in self._images]

    def classes(self) -> list[str]:
        """For when `dataset.classes` is not set. None are known if only the XML names them."""
        return [self._names[number] for number in sorted(self._names)]

    def read(self, split: str) -> ImageList:
        """A split's images. An id is the path from the folder that holds them all."""
        found = [self._annotation(image, self._suffix) for image in self._images[split]]
        join = partial(os.path.join, self.root)  # a Path would spoil a URL
        files = list(map(join, self._images[split]))
        paths = [join(name) if name else stem(file) + self._suffix for name, file in zip(found, files, strict=True)]
        start = self._ids_from or posixpath.dirname(posixpath.commonprefix(files)) + "/"
        listed = split, distinct_stems([file.removeprefix(start) for file in files]), files, paths
        if self._suffix == ".xml" and not self._ids_from:  # new images may be for a model of any format
            return ImageList(*listed, *read_xml(paths, found, self._cache, self._accept))
        # To YOLO, an image without a file has no objects.
        missing = None if any(found) else stoker.DataError(files[0], f"has no labels, nor has any {split} image")
        paths = [name and join(name) for name in found]
        read = partial(read_each, paths, self._cache, read_labels, self._names, self._has_keypoints)
        return ImageList(*listed, read, missing, has_shares=True)

    def _annotation(self, image: str, suffix: str) -> str:
        """It lies where `labels/` or `annotations/` takes the place of `images/`, or beside the image."""
        match = _IMAGES_FOLDER.fullmatch(stem(image))
        stems = [f"{match[1] or ''}{name}/{match[2]}" for name in ("labels", "annotations")] if match else []
        return next(filter(None, (self._files.find(own + suffix) for own in [*stems, stem(image)])), "")

    def _by_folder(self, images: list[str], labelled: list[str]) -> dict[str, list[str]]:
        parts = grouped(map(_part_of, images), images)
        used = parts.keys() & SPLITS or set(map(_part_of, labelled))
        if left := [image for image in images if _part_of(image) not in used]:
            reason = f"has {len(left)} images outside its labelled folders or splits: {first_few(left)}. Move them"
            refuse_unless("unused", self._accept, self.root, reason)
        return parts if parts.keys() & SPLITS else {"train": [image for image in images if _part_of(image) in used]}


def _part_of(image: str) -> str:
    """The split that one of its folders is named for, as `valid` and CVAT's `obj_Test_data` are; or the top folder."""
    folders = image.split("/")[:-1]
    names = (name.casefold().removeprefix("obj_").removesuffix("_data") for name in folders)
    return next((SPLIT_OF[name] for name in names if name in SPLIT_OF), folders[0] if folders else "")
