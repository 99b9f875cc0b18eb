"""The base of the datamodules for images and for videos, and of their sources."""

import logging
import math
import re
from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Unpack

import numpy as np
import xxhash
from numpy.typing import NDArray

import stoker

from ..labelled import ClassData, class_numbers
from ..media_files import Kind
from ..paths import identity_of, is_file
from .entries import Entries, Layout, OtherFiles

log = logging.getLogger(__name__)

_OWN_WAY = re.compile(rb'\.(zip|tar|tgz|gz|bz2|xz)[/\\]|[\n,;\t"](/\w|\w+://)', re.IGNORECASE)

_SIZES_IN_FINGERPRINT = 5_000


class Files(stoker.Source):
    """A subclass opens the files."""

    draws = False

    def __init__(self, entries: Entries, labels: NDArray[np.int64] | None, cache: stoker.Cache) -> None:
        self._entries = entries
        self._labels = labels
        self._cache = cache

    def __len__(self) -> int:
        return len(self._entries.names)

    def _label(self, index: int) -> dict[str, Any]:
        return {} if self._labels is None else {"label": int(self._labels[index])}

    def name(self, index: int) -> str:
        return self._entries.names[index]

    def file(self, index: int) -> str:
        name = self._entries.names[index]
        return name if name[0] == "/" or "://" in name else f"{self._entries.folder}/{name}"

    def groups(self) -> NDArray[Any] | None:
        return self._entries.groups

    def classes(self) -> NDArray[np.int64] | None:
        return self._labels

    def fingerprint(self) -> object:
        labels = None if self._labels is None else self._labels.tobytes()
        # Asking a network drive for a million sizes takes minutes.
        sized = range(0, len(self), math.ceil(len(self) / _SIZES_IN_FINGERPRINT) or 1)
        seconds = self._entries.stretches and self._entries.stretches.seconds.tobytes()
        content = xxhash.xxh3_128_hexdigest((labels or b"") + (seconds or b""))
        return self._entries.names.digest(), content, self._sizes(sized)

    def _sizes(self, indices: range) -> list[int]:
        return [identity_of(self.file(index))[1] for index in indices]


class ClassificationData(ClassData):
    """Files of one `kind`, each with a class. `manifest` is a table of them, which is read in place of the folders."""

    kind: ClassVar[Kind]
    source_type: ClassVar[type[Files]]
    scene_of: ClassVar[Callable[[str], str] | None] = None
    """For videos: what the names of files that belong on one side of a split have in common."""

    def __init__(
        self,
        root: str | Path | None = None,
        *,
        manifest: str | Path | None = None,
        **options: Unpack[stoker.DataOptions],
    ) -> None:
        self.manifest = None if manifest is None else stoker.as_path(manifest).expanduser()
        super().__init__(self.manifest.absolute().parent if self.manifest and root is None else root, **options)
        self._given_root = root
        self._is_table_left_over = False

    @cached_property
    def root(self) -> Path:
        """If the table's paths name their archives or are absolute, the folder's archives are not joined as shards."""
        if self.manifest and (folder := Path(self._given_root or self.manifest.parent).expanduser()).is_dir():
            table = self.manifest if is_file(self.manifest) else folder / self.manifest
            with suppress(OSError), table.open("rb") as file:
                self.reads_archives = self.reads_archives and not _OWN_WAY.search(file.read(1 << 16))
        return super().root

    @cached_property
    def table(self) -> Path | None:
        """Where the manifest is. A relative path starts at the working folder, or else at the root."""
        if self.manifest is None:
            return None
        is_here = self._given_root is None or self.manifest.exists()
        if is_here:
            return self.manifest.absolute()
        # It may lie beside the shards, or outside an archive's top folder.
        places = [folder / self.manifest for folder in (self.root, *self._outer)]
        return next(filter(is_file, places), places[0])

    @cached_property
    def _outer(self) -> list[Path]:
        """The folders from the root up to what was given: an archive's wrapping, and the folder of shards."""
        given = self._given_root and stoker.as_path(self._given_root).expanduser().absolute()
        return [folder for folder in self.root.parents if given and folder.is_relative_to(given)]

    @abstractmethod
    def find_layout(self, known: Sequence[str] | None) -> Layout:
        """How the root is laid out. `known` are the classes of a trained model."""

    @cached_property
    def layout(self) -> Layout:
        known = self.info.classes if self.has_trained_info else None
        if self.table is None:
            return self.find_layout(known)
        from .manifest import Manifest  # pandas is slow to import

        if is_file(self.table):
            with suppress(OtherFiles):
                return Manifest(
                    self.table, self.root, known, type(self).scene_of, self._is_table_left_over, self._outer
                )
        elif not self._is_table_left_over:
            raise stoker.ConfigError(f"dataset.manifest: there is no file {self.table}. Give a CSV file, or null.")
        log.warning("%s lists none of the files in %s, so all of that folder is read.", self.table, self.root)
        return self.find_layout(known)

    def splits(self) -> Sequence[str]:
        return self.layout.splits()

    def find_classes(self) -> list[str]:
        if len(self.layout.classes) < 2:
            raise stoker.ConfigError(
                f"dataset.root: {self.root} has only the class {self.layout.classes[0]!r}. "
                f"Give the folder that has a folder of {self.kind.plural} for each class."
            )
        return self.layout.classes

    def count_classes(self) -> NDArray[np.int64]:
        return np.bincount(self.without_held_out(self._labels("train")), minlength=len(self.class_names))

    def missing_labels(self, split: str) -> stoker.DataError | None:
        return self.layout.entries(split).missing_labels

    def open(self, split: str) -> stoker.Source:
        labels = self._labels(split) if self.check_labels(split) else None
        return self.source_type(self.layout.entries(split), labels, self.cache)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"manifest": self.table and str(self.table)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if state_dict.get("manifest") != (self.table and str(self.table)):
            state_dict = state_dict | {"root": ""}  # another table is other data, even in the same folder
        elif self.table and self._given_root is not None:
            # A run's config keeps its table when only dataset.root is overridden.
            self._is_table_left_over = state_dict["root"] != str(self.root)
        super().load_state_dict(state_dict)

    def _labels(self, split: str) -> NDArray[np.int64]:
        entries = self.layout.entries(split)
        remedy = "leave out the label column" if self.table else "put them in a folder of their own"
        remedy = f". To predict {self.kind.plural} without labels, {remedy}"
        numbers = class_numbers(entries.classes, self.class_names, self.table or self.root, remedy)
        return np.array(numbers, np.int64)[entries.class_of]
