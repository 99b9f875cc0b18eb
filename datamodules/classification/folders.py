"""Files in one folder for each class."""

import logging
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import stoker

from ..lists import first_few
from ..media_files import Kind, files_below, warn_of_unused
from ..paths import SPLIT_OF
from .entries import Entries, all_classes

log = logging.getLogger(__name__)

_LIST = re.compile(r"(^|/)(train|val|test|class)[^/]*\.txt$|\.[ct]sv$", re.IGNORECASE)


class ClassFolders:
    """One folder for each class, in name order: directly in `root`, or in its `train`, `val` and `test`.

    Files have no labels where most of them lie outside the folders of the classes that are `known` from a model,
    or else from `train`. In `root` itself they are then the test split. `lists` says how lists would be read.
    """

    def __init__(self, root: Path, kind: Kind, known: Sequence[str] | None, lists: str) -> None:
        if not root.is_dir():
            raise stoker.ConfigError(
                f"dataset.root: {root} is a file. Give a folder of {kind.plural}, or a table as dataset.manifest."
            )
        self._root, self._kind = root, kind
        files = files_below(root)
        found = list(filter(kind.fits, files))
        self._entries: dict[str, Entries] = {}
        for split, (home, names) in (self._split_folders(found) or {"train": ("", found)}).items():
            trained = self._entries["train"].classes if split == "test" and "train" in self._entries else None
            self._entries[split] = self._read(home, names, trained or None if known is None else known)
        classes = {split: entries.classes for split, entries in self._entries.items()}
        self.classes = sorted(all_classes(classes.pop("train", ()), set().union(*classes.values()), root))
        if not found or (known is None and not self.classes):
            raise stoker.ConfigError(
                f"dataset.root: {root} has no {'folders of ' * bool(found)}{kind.plural}. "
                f"Give a folder with a folder of {kind.plural} for each class. {lists}"
            )
        if known is None and _are_splits(self.classes):
            raise stoker.ConfigError(
                f"dataset.root: {root / self.classes[-1]} looks like a split, but has no class folders. "
                f"Put its {kind.plural} in a folder for each class. {lists}"
            )
        if not self.classes:
            self._entries = {"test": self._read("", found, known)}
        elif not known:
            log.info("The classes are the %d folders of %s in %s.", len(self.classes), kind.plural, root)
        used = {name for entries in self._entries.values() for name in entries.names.tolist()}
        unused = sorted((name for name in files if name not in used), key=lambda name: not _LIST.search(name))
        remedy = f" {lists}" if unused and _LIST.search(unused[0]) else ""
        warn_of_unused(root, unused, kind.plural + " in a class folder" * bool(self.classes), remedy)

    def splits(self) -> list[str]:
        return list(self._entries)

    def entries(self, split: str) -> Entries:
        return self._entries[split]

    def _split_folders(self, found: list[str]) -> dict[str, tuple[str, list[str]]]:
        """Each split's folder and files, if a folder that is named for a split holds folders of them."""
        inside = defaultdict(list)
        for name in found:
            inside[name.partition("/")[0]].append(name)
        split_of = _splits_among(inside)
        named = (folder for folder in inside if folder.casefold() in split_of)
        nested = next((folder for folder in named if any(name.count("/") > 1 for name in inside[folder])), None)
        if nested is None:
            return {}
        homes: dict[str, str] = {}
        for name in (path.name for path in stoker.visible_entries(self._root) if path.is_dir()):
            if name not in inside and name.casefold() not in split_of:
                continue
            if (split := split_of.get(name.casefold())) is None:
                raise stoker.ConfigError(
                    f"dataset.root: {self._root / nested} looks like a split, but {name} beside it is not "
                    f"called train, val or test. Rename or move {name}, or rename {nested} if it is a class."
                )
            if homes.setdefault(split, name) != name:
                raise stoker.ConfigError(f"dataset.root: both {homes[split]} and {name} are the {split} split.")
        ordered = (split for split in ("train", "val", "test") if split in homes)
        return {split: (_home(homes[split], inside[homes[split]]), inside[homes[split]]) for split in ordered}

    def _read(self, home: str, names: list[str], known: Sequence[str] | None) -> Entries:
        sorted_away = [name for name in names if name.find("/", len(home)) >= 0]
        labels = [name[len(home) :].partition("/")[0] for name in sorted_away]
        reason = "" if sorted_away or not names else f"has {self._kind.plural} but no class folders"
        if known is not None and sorted_away:
            folded = set(map(stoker.FileFinder.fold, known))
            others = {label for label in set(labels) if stoker.FileFinder.fold(label) not in folded}
            if 2 * sum(label not in others for label in labels) <= len(names):
                reason = f"has most of its {self._kind.plural} outside the folders of the classes {first_few(known)}"
                reason = reason if known else "is read without classes"
        if reason:
            return Entries.unlabelled(self._root, names, stoker.DataError(self._root / home, reason))
        return Entries.labelled(self._root, sorted_away, labels)


def _split_named_in(folder: str) -> str | None:
    """For a name such as `train`, `seg_test` or `val2017`."""
    return next(filter(None, map(SPLIT_OF.get, re.findall(r"[a-z]+", folder.casefold()))), None)


def _are_splits(folders: Sequence[str]) -> bool:
    """`train` and `test1` are, but `freight train` and `steam train` are not."""
    splits = set(map(_split_named_in, folders))
    return all(name.casefold() in SPLIT_OF for name in folders) or (None not in splits and len(splits) > 1)


def _splits_among(inside: Mapping[str, list[str]]) -> Mapping[str, str]:
    """The split that each folded name means. `train_set` may be a class, unless `test_set` has the same folders."""
    named = {folder: split for folder in inside if (split := _split_named_in(folder))}
    if {folder.casefold() for folder in named} <= SPLIT_OF.keys():
        return SPLIT_OF
    below: defaultdict[str, set[str]] = defaultdict(set)
    for folder, split in named.items():
        below[split] |= {name.rsplit("/", 2)[1] for name in inside[folder] if name.count("/") > 1}
    if len(below["train"] & (below["val"] | below["test"])) < 2:
        return SPLIT_OF
    return SPLIT_OF | {folder.casefold(): split for folder, split in named.items()}


def _home(folder: str, names: list[str]) -> str:
    """Unpacking `train.zip` often gives `train/train/`."""
    doubled = f"{folder}/{folder}/"
    is_doubled = names and all(name.startswith(doubled) and "/" in name[len(doubled) :] for name in names)
    return doubled if is_doubled else f"{folder}/"
