"""The base of the datamodules for images and for videos, and of their sources."""

import logging
import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal, Unpack

import numpy as np
import xxhash
from numpy.typing import NDArray

import stoker

from ..base import LabelledData
from ..readers.files import FileKind, identity_of
from ..readers.pictures import MediaOpener
from ..shards.opening import open_shards
from ..shards.table import ShardTable
from .catalog import Catalog, FileList
from .columns import Columns, read_table
from .folders import read_class_folders
from .manifest import Manifest
from .targets import TARGETS, Classes

log = logging.getLogger(__name__)

Globs = str | Sequence[str] | None
TargetName = Literal["classes", "tags", "values"]

_ARCHIVE_OR_ABSOLUTE = re.compile(rb'\.(zip|tar|tgz|gz|bz2|xz)[/\\]|[\n,;\t"](/\w|\w+://)', re.IGNORECASE)
_SIZES_IN_FINGERPRINT = 5_000


class LabelledFiles(stoker.Source):
    """A split with a file for each sample. A subclass opens them.

    Args:
        files: The split's files.
        labels: Each one's label, or None if the split has none.
        target: The kind of label.
        opener: The data set's way to open a file.
    """

    draws = False

    def __init__(self, files: FileList, labels: NDArray[Any] | None, target: Classes, opener: MediaOpener) -> None:
        self._files, self._labels, self._target, self._opener = replace(files, classes=[]), labels, target, opener

    def __len__(self) -> int:
        return len(self._files.names)

    def _label(self, index: int) -> dict[str, Any]:
        if self._labels is None:
            return {}
        label = self._labels[index]
        return {"label": int(label) if label.dtype == np.int64 else label.astype(np.float32)}

    def name(self, index: int) -> str:
        return self._files.names[index]

    def file(self, index: int) -> str:
        return self._files.file(index)

    def files_to_fetch(self, index: int) -> Sequence[str]:
        return () if self._files.blocks else super().files_to_fetch(index)

    def checksum(self, index: int) -> object:
        return self._files.checksum(index) or super().checksum(index)

    def blocks(self) -> stoker.Blocks | None:
        return self._files.blocks

    def groups(self) -> NDArray[Any] | None:
        return self._files.groups

    def classes(self) -> NDArray[np.int64] | None:
        return None if self._labels is None else self._target.strata(self._labels)

    def fingerprint(self) -> object:
        arrays = self._labels, self._files.stretches.seconds if self._files.stretches else None
        content = b"".join(array.tobytes() for array in arrays if array is not None)
        step = math.ceil(len(self) / _SIZES_IN_FINGERPRINT) or 1  # a network drive takes minutes for a million sizes
        return *map(xxhash.xxh3_128_hexdigest, (self._files.names.block, content)), self._sizes(step)

    def _sizes(self, step: int) -> list[int]:
        return [identity_of(self.file(index))[1] for index in range(0, len(self), step)]


class ClassificationData(LabelledData[FileList]):
    """A data set of files that have one label each, by their folders or by a table.

    `Images` explains the arguments.
    """

    kind: ClassVar[FileKind]
    scene_of: ClassVar[Callable[[str], str] | None] = None
    """For videos: what the names of files that belong on one side of a split have in common."""

    def __init__(
        self,
        root: str | Path | None,
        manifest: str | Path | None,
        include: Globs,
        columns: Columns | None,
        target: TargetName | None,
        accept: Sequence[str],
        **options: Unpack[stoker.DataOptions],
    ) -> None:
        self.manifest = None if manifest is None else stoker.as_path(manifest).expanduser()
        super().__init__(self.manifest.absolute().parent if self.manifest and root is None else root, accept, **options)
        self.include, self.target, self._is_target_told = _as_list(include), target or "classes", target is not None
        self.columns: dict[str, list[str]] = {key: _as_list(own) for key, own in (columns or {}).items() if own}
        if self.target != "classes" and self.settings.order == "balanced":
            raise stoker.ConfigError(f"loader.order=balanced needs classes, not dataset.target={target}. Use shuffle.")
        steps = (options.get("transforms") or {}).get("train")
        if target == "values" and isinstance(steps, Mapping) and steps.get("mixup_cutmix") is not None:
            remedy = "Set dataset.transforms.train.mixup_cutmix=null."
            raise stoker.ConfigError(f"mixup_cutmix mixes classes or tags, not dataset.target=values. {remedy}")
        self._root_option = None if root is None else stoker.as_path(root).expanduser().absolute()
        self._is_new_root = self._is_trained_table = False
        self._shards: ShardTable | None = None

    @cached_property
    def root(self) -> Path:
        """If the table's paths name their archives or are absolute, the folder's archives are not joined as shards."""
        with suppress(OSError, stoker.ConfigError):  # a zip may not open until the root has its encoding
            if self.manifest and (folder := self._root_option or self.manifest.parent).is_dir():
                with (self.manifest if self.manifest.exists() else folder / self.manifest).open("rb") as file:
                    self.reads_archives = not _ARCHIVE_OR_ABSOLUTE.search(file.read(1 << 16))
        if not self.manifest:
            self.reads_archives = self._has_no_shards  # type: ignore[assignment]
        return super().root

    def _has_no_shards(self, root: Path) -> bool:
        self._shards = open_shards(root, self.kind, self.include, self.columns, self.accept, self.cache)
        return self._shards is None

    @cached_property
    def _starts(self) -> list[Path]:
        """The root, and the folders up to `dataset.root`: an archive's wrapping, and the folder of shards."""
        outer = self._root_option or self.root
        return [self.root, *(folder for folder in self.root.parents if folder.is_relative_to(outer))]

    @cached_property
    def table(self) -> Path | None:
        """Where the manifest is. A relative path starts at the working folder, or else at the root."""
        if self.manifest is None or self._root_option is None or self.manifest.exists():
            return self.manifest and self.manifest.absolute()
        places = [folder / self.manifest for folder in self._starts]
        return next((place for place in places if place.is_file()), places[0])

    @cached_property
    def label_kind(self) -> Classes:
        """Reads the labels as `target` says. It has the names that a trained model knows."""
        known = None
        if self.has_trained_info:
            if (trained := self.info.get("target", "classes")) != self.target:
                raise stoker.ConfigError(f"The model was trained with dataset.target={trained}, not {self.target}.")
            known = self.info.label_names if trained == "values" else self.info.classes
        return TARGETS[self.target](known, self.accept, self._is_target_told)

    def read_folders(self, root: Path, known: Sequence[str] | None) -> Catalog:
        """The files, where there is no table. `known` are the classes of a trained model."""
        is_new = self._is_new_root and known is not None
        return read_class_folders(root, self.kind, known, self.accept, self.include, is_new)

    @cached_property
    def catalog(self) -> Catalog:
        """The files of all splits."""
        known, scene_of = self.label_kind.known, type(self).scene_of
        # A run's config keeps its table when only dataset.root is overridden.
        may_be_left_over = self._is_trained_table and self._is_new_root and self._root_option
        if self.table and self.table.is_file():
            keys = ["path", "label", "split", "group", *(["start", "end"] if scene_of else [])]
            manifest = Manifest(read_table(self.table, keys, self.columns, self.label_kind), self.label_kind, scene_of)
            manifest.find_files([*self._starts, self.table.parent], self.kind, self.include)
            if not may_be_left_over or manifest.lists_files_in(self._starts):
                return manifest.catalog()
            log.info("%s lists none of the files in %s, so all of that folder is read.", self.table, self.root)
        elif self.table and not may_be_left_over:
            raise stoker.ConfigError(f"dataset.manifest: there is no file {self.table}. Give a CSV file, or null.")
        if self.root and self._shards:
            return self._shards.catalog(self.label_kind)
        if not self.root.is_dir():
            raise stoker.ConfigError(f"dataset.root: {self.root} is a file. Give a folder, or set dataset.manifest.")
        if known is None and (self.target != "classes" or self.columns):
            key = "columns" if self.target == "classes" else f"target={self.target}"
            raise stoker.ConfigError(f"dataset.{key} needs a table of labels. Give it as dataset.manifest=FILE.csv.")
        return self.read_folders(self.root, known if self.target == "classes" else [])

    def splits(self) -> Sequence[str]:
        return list(self.catalog.splits)

    def read_index(self, split: str) -> FileList:
        if (files := self.catalog.splits[split]).fault:
            raise files.fault
        return files

    def describe(self) -> dict[str, Any]:
        if len(names := self.catalog.classes) < 2 and self.target == "classes":
            remedy = "Give the folder that has a folder for each class."
            raise stoker.ConfigError(f"dataset.root: {self.root} has only the class {names[0]!r}. {remedy}")
        if "train" in self.splits() and (labels := self.labels("train")) is not None:
            return self.label_kind.describe(names, self.without_held_out(labels))
        return self.label_kind.describe(names, self.label_kind.encode([], names, self.root))

    def labels(self, split: str) -> NDArray[Any] | None:
        """Each sample's class number, tags or values; or None if the split has no labels."""
        if (files := self.index(split)).missing_labels:
            return None
        known = self.label_kind.known
        names = self.catalog.classes if known is None else known
        return self.label_kind.encode(files.classes, names, self.table or self.root)[files.class_of]

    def default_val_fraction(self) -> float:
        return 0.2 if "train" in self.splits() and "val" not in self.splits() else 0.0

    def use_info(self, info: Mapping[str, Any]) -> None:
        super().use_info(info)
        vars(self).pop("label_kind", None)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"manifest": self.table and str(self.table)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._is_trained_table = state_dict.get("manifest") == (self.table and str(self.table))
        self._is_new_root = state_dict["root"] != str(self.root)
        # Another table is other data, even in the same folder.
        super().load_state_dict(state_dict if self._is_trained_table else state_dict | {"root": ""})


def _as_list(value: str | Sequence[str] | None) -> list[str]:
    return [value] if isinstance(value, str) else list(value or ())
