"""Files in one folder for each class."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import stoker

from ..readers.errors import first_few, refuse_unless
from ..readers.files import SPLIT_OF, SPLITS, FileIndex, FileKind, fold, grouped, media_below, stem
from .catalog import Catalog, FileList, all_classes

log = logging.getLogger(__name__)

_MASK_WORDS = ("mask", "seg", "segmentation", "gt", "truth", "label", "annotation", "trimap", "depth", "thumb")
_MASK = re.compile(rf"(?<![a-z])(ground.?)?({'|'.join(_MASK_WORDS)}|thumbnail)s?(?![a-z])")
_IMAGE = re.compile(r"(?<![a-z])(jpeg)?(image|img)s?(?![a-z])")


def read_class_folders(
    root: Path,
    kind: FileKind,
    known: Sequence[str] | None,
    accept: Collection[str],
    include: Sequence[str],
    is_new: bool,
) -> Catalog:
    """One folder for each class, in name order: directly in `root`, or in its `train`, `val` and `test`.

    Files have no labels where most of them lie outside the folders of the classes that are `known` from a model,
    or else from `train`. In `root` itself they are then the test split. If the root `is_new` to that model, no file
    may be left out. Without `include`, files that seem to be no samples are an error.
    """
    found, splits = media_below(root, kind, accept, include), dict[str, FileList]()
    if include and not found:
        remedy = "In a glob, * stays within a name and ** spans folders. dataset.include=null takes all."
        raise stoker.ConfigError(f"dataset.include matches none of the {kind.plural} in {root}. {remedy}")
    for split, (home, names) in (_split_folders(root, found, bool(include)) or {"train": ("", found)}).items():
        # Folders in val that train lacks may be misspelt classes, unless all its files are in one, such as images/.
        may_be_unlabelled = split == "test" or len({name[: name.find("/", len(home))] for name in names}) == 1
        trained = splits["train"].classes if may_be_unlabelled and "train" in splits else None
        splits[split] = _read(root, home, names, trained or None if known is None else known)
        if not include and not splits[split].missing_labels and (sign := _no_samples(home, names)):
            remedy = "as in dataset.include='**/images/*' or '!*_mask*' or '[cat/,dog/]'. dataset.include='*' takes all"
            raise stoker.DataError(root, f"has {sign}. Say which files are the samples, {remedy}")
    labels = {split: files.classes for split, files in splits.items()}
    classes = all_classes(labels, root, accept if known is None else ["spelling"])
    remedy = f"Give a folder of {kind.plural} for each class, or a table as dataset.manifest."
    if not found or (known is None and not classes):
        raise stoker.ConfigError(f"dataset.root: {root} has no {'folders of ' * bool(found)}{kind.plural}. {remedy}")
    if known is None and _are_splits(classes):
        raise stoker.ConfigError(f"{root / classes[-1]} looks like a split, but has no class folders. {remedy}")
    if not classes:
        return Catalog([], {"test": _read(root, "", found, known)})
    if (used := sum(len(files.names) for files in splits.values())) < len(found):
        loose = sorted(set(found).difference(*(files.names.tolist() for files in splits.values())))
        reason = f"has {len(loose):,} of its {kind.plural} in no class folder: {first_few(loose)}"
        if is_new or len(loose) > used:
            refuse_unless("unused", accept, root, f"{reason}. Move them into one or away")
        log.info("%s %s. They are no samples.", root, reason)
    return Catalog(classes, splits)


def _read(root: Path, home: str, names: list[str], known: Sequence[str] | None) -> FileList:
    inside = [name for name in names if name.find("/", len(home)) >= 0]
    labels = [name[len(home) :].partition("/")[0] for name in inside]
    reason = "has no class folders" if names and not inside else ""
    if known is not None and inside:
        folded = set(map(fold, known))
        if 2 * sum(count for label, count in Counter(labels).items() if fold(label) in folded) <= len(names):
            reason = f"has most of its files outside the folders of the classes ({first_few(known) or 'none'})"
    if reason:
        reason += f". Give its labels in dataset.manifest, or leave it out with dataset.include='!{home}'" * bool(home)
        return FileList.of(root, names, missing_labels=stoker.DataError(root / home, reason), home=home)
    return FileList.of(root, inside, labels, home=home)


def _no_samples(home: str, names: list[str]) -> str:
    """What shows that some files in these class folders are masks, copies or another split's; or ""."""
    paths = {name[len(home) :].lower(): name for name in names}
    deep = [path.split("/", 2) for path in paths if path.count("/") > 1]
    if copy := next((parts for parts in deep if "/".join(parts[1:]) in paths), None):
        return f"{paths['/'.join(copy)]}, so {copy[0]} seems to be no class, but to hold the classes again"
    if not home and {SPLIT_OF.get(parts[1]) for parts in deep} - {None} > {"train"}:
        return "folders named for splits within its folders, which would be mixed and split at random"
    text = "\n".join(paths)
    is_mixed = any(word in text for word in _MASK_WORDS) or 0 < text.count("/images/") != len(paths)
    seen: dict[tuple[str, str], tuple[object, str]] = {}
    for path, name in paths.items() if is_mixed else ():
        # Two files of one class and name, of which only one is called a mask, or only one lies in images/.
        label, role = path.partition("/")[0], (bool(_MASK.search(path)), "/images/" in path)
        label = "" if _MASK.fullmatch(label) or _IMAGE.fullmatch(label) else re.sub(r"[\W_]masks$", "", label)
        own = re.sub(r"[\W_]", "", _IMAGE.sub("", _MASK.sub("", stem(path.rpartition("/")[2]))))
        if (first := seen.setdefault((label, own), (role, name)))[0] != role:
            return f"{first[1]} and {name}, which seem to be a picture and its mask or copy"
    return ""


def _split_folders(root: Path, found: list[str], has_include: bool) -> dict[str, tuple[str, list[str]]]:
    """Each split's folder and files, if a folder that is named for a split holds folders of them.

    A split's folder without files is an empty split, unless `dataset.include` may have left them out.
    """
    inside = grouped((name[: name.find("/") + 1] for name in found), found)
    split_of = _splits_among(list(filter(None, inside)) if has_include else FileIndex(root).names(), inside)
    nested = [folder for folder in split_of if any(name.count("/") > 1 for name in inside.get(folder, ()))]
    if nested and (other := next((folder for folder in inside if folder and folder not in split_of), None)):
        raise stoker.ConfigError(
            f"dataset.root: {root / nested[0]} looks like a split, but {other[:-1]} beside it is not called train, "
            f"val or test. Rename it, or set dataset.include='!{other}'. If {nested[0]} is a class, rename that."
        )
    homes = {}
    for split in SPLITS if nested else ():
        if len(folders := [folder for folder in split_of if split_of[folder] == split]) > 1:
            raise stoker.ConfigError(f"dataset.root: {' and '.join(folders)} are both the {split} split.")
        for folder in folders:  # unpacking train.zip often gives train/train/
            names, doubled = inside.get(folder, []), folder * 2
            is_doubled = names and all(name.startswith(doubled) and "/" in name[len(doubled) :] for name in names)
            homes[split] = doubled if is_doubled else folder, names
    return homes


def _splits_among(entries: Sequence[str], inside: Mapping[str, list[str]]) -> dict[str, str]:
    """The split of each folder that is one. `train_set` may be a class, unless `test_set` has the same folders."""
    exact = {name: split for name in entries if name[-1] == "/" and (split := SPLIT_OF.get(name[:-1].casefold()))}
    named = {folder: split for folder in inside if (split := _split_named_in(folder))}
    below: dict[bool, set[str]] = {True: set(), False: set()}
    for folder, split in named.items() if named.keys() - exact.keys() else ():
        below[split == "train"] |= {name.rsplit("/", 2)[1] for name in inside[folder] if name.count("/") > 1}
    return exact | named if len(below[True] & below[False]) > 1 else exact


def _split_named_in(folder: str) -> str | None:
    """For a name such as `train`, `seg_test` or `val2017`."""
    return next(filter(None, map(SPLIT_OF.get, re.findall(r"[a-z]+", folder.casefold()))), None)


def _are_splits(folders: Sequence[str]) -> bool:
    """`train` and `test1` are, but `freight train` and `steam train` are not."""
    splits = set(map(_split_named_in, folders))
    return all(name.casefold() in SPLIT_OF for name in folders) or (None not in splits and len(splits) > 1)
