"""Which COCO JSON file is each split."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import stoker

from ..readers.errors import first_few
from ..readers.files import SPLIT_OF, SPLITS, FileIndex
from .image_list import DEFAULT_SUBSETS

_PREFIX = re.compile(r"^_?(instances|image_info|annotations|person_keypoints)[_.-]", re.IGNORECASE)
_OTHER_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_")
_MOST_FILES_IN_A_FOLDER = 100  # more are some tool's file for each image


def find_coco_files(root: Path, subsets: Mapping[str, str], is_trained: bool) -> dict[str, Path]:
    """Each split's file; none if the root is VOC's or has no such file."""
    index, names_files = FileIndex(home_of(root)), any(map(_is_json, subsets.values()))
    if not _is_json(root.name) if root.is_file() else index.find("ImageSets/") and not names_files:
        return {}
    found = {root: "train"} if root.is_file() else {file: split_of(file, root) for file in _candidates(index)}
    files: dict[str, Path] = {}
    # Those that are named come first, so that no other split takes their files.
    for split in sorted(SPLITS, key=lambda split: subsets.get(split) in (DEFAULT_SUBSETS[split], "trainval")):
        if (name := subsets.get(split)) == DEFAULT_SUBSETS[split]:
            free = [file for file in found if split == "train" or file not in files.values()]
            fitting = [file for file in free if found[file] == split]
            if split == "train" and not fitting:
                fitting = [file for file in free if not found[file] and file not in files.values()]
        elif name is None:
            continue
        elif _is_json(name) and (file := index.locate(name)):
            fitting = [file]
        elif name == "trainval" and "train" in files:  # as for VOC, to score CorLoc
            fitting = [files["train"]]
        else:
            fitting = [file for file in found if name.casefold() in _names_of(file, found[file])]
            if not fitting and (found or (_is_json(name) and not is_trained)):  # a trained model may get new images
                there = first_few([file.name for file in found], 8) or "none"
                raise stoker.ConfigError(f"dataset.subsets.{split}: there is no COCO file {name}. {root} has: {there}.")
        if len(shown := [str(file).removeprefix(f"{index.root}/") for file in fitting]) > 1:
            reason = f"{root} has several COCO files that could be the {split} split: {first_few(shown, 8)}"
            raise stoker.ConfigError(f"{reason}. Choose one, as in dataset.subsets.{split}={shown[-1]}")
        if fitting:
            files[split] = fitting[0]
    return {split: files[split] for split in SPLITS if split in files}


def home_of(path: Path) -> Path:
    """The folder of the data set, if `path` is its JSON file."""
    if path.is_dir():
        return path
    return path.parent.parent if path.parent.name.casefold() == "annotations" else path.parent


def subset_of(file: Path) -> str:
    """Such as `val2017`."""
    return file.parent.name if file.parent.name.casefold() in SPLIT_OF else _PREFIX.sub("", file.stem)


def split_of(file: Path, root: Path) -> str:
    """By the last word for a split in its name, or else by its folder. `test-dev` is only a part of `test`."""
    folder = file.parent.name if file.parent != root else ""
    words = re.findall(r"[a-z]+|-dev", f"{folder} {file.stem}".casefold().replace("trainval", "train"))
    return "dev" if "-dev" in words else next((SPLIT_OF[word] for word in reversed(words) if word in SPLIT_OF), "")


def _names_of(file: Path, split: str) -> list[str]:
    return [name.casefold() for name in (subset_of(file), file.stem, file.name, split)]


def _is_json(name: str) -> bool:
    return name.casefold().endswith(".json")


def _candidates(index: FileIndex) -> list[Path]:
    found = []
    for folder in ("", *(name for name in index.names() if name[:-1].casefold() in ("annotations", *SPLIT_OF))):
        names = [name for name in filter(_is_json, index.names(folder)) if not name.lower().startswith(_OTHER_TASKS)]
        sniff = len(names) <= _MOST_FILES_IN_A_FOLDER
        paths = (index.root / folder / name for name in names if sniff or _PREFIX.match(name))
        found += [path for path in paths if _PREFIX.match(path.name) or _may_be_coco(path, index.root)]
    return found


def _may_be_coco(file: Path, root: Path) -> bool:
    """Without parsing it, which takes long for a large file that may not be needed."""
    with suppress(stoker.DataError):
        if content := stoker.map_file(file):
            return b"{" in bytes(content[:100]).partition(b"[")[0] and bool(re.search(b'"images"', content))
    return bool(split_of(file, root))  # so that the split reports what is wrong with its file
