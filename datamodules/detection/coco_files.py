"""Which COCO JSON file is each split, and where its images may be."""

import logging
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import stoker

from ..lists import first_few
from ..media_files import scan
from ..paths import SPLIT_FOLDERS, SPLIT_OF, is_file, locate
from .listing import SUBSETS

log = logging.getLogger(__name__)

_PREFIX = re.compile(r"^_?(instances|image_info|annotations|person_keypoints)[_.-]", re.IGNORECASE)
_OTHER_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_")
_MOST_FILES_IN_A_FOLDER = 100  # more are some tool's file for each image


def find_coco_files(root: Path, subsets: Mapping[str, str], is_trained: bool) -> dict[str, Path]:
    """Each split's file; none if the root is VOC's or has no such file."""
    if root.is_file() and not _is_json(root.name):
        return {}
    if root.is_dir() and stoker.FileFinder(root).find("ImageSets") and not any(map(_is_json, subsets.values())):
        return {}
    found = [root] if root.is_file() else _candidates(root)
    files = {}
    for split, name in subsets.items():
        if _is_json(name) and (file := locate(name, home_of(root), is_file)):
            files[split] = file
        elif _is_json(name) and is_trained and not found:
            continue  # new images
        elif name != SUBSETS[split] and (found or _is_json(name)):
            files[split] = _named(name, split, found, files, root)
        elif split == "train" and (file := _for_training(found, subsets, root)):
            files[split] = file
    for split in ("val", "test"):
        if subsets.get(split) == SUBSETS[split]:
            others = [file for file in found if file not in files.values()]
            if file := _only([file for file in others if _split_of(file, root) == split], split, root):
                files[split] = file
    if files and (unused := [file for file in found if file not in files.values()]):
        log.warning("These COCO files are not used: %s. dataset.subsets chooses them.", _shown(unused, root))
    return {split: files[split] for split in SUBSETS if split in files}


def home_of(path: Path) -> Path:
    """The folder of the data set, if `path` is its JSON file."""
    if path.is_dir():
        return path
    return path.parent.parent if path.parent.name.casefold() == "annotations" else path.parent


def subset_of(file: Path) -> str:
    """Such as `val2017`."""
    return file.parent.name if file.parent.name.casefold() in SPLIT_OF else _PREFIX.sub("", file.stem)


def image_folders(file: Path, root: Path) -> list[Path]:
    """Where the names in `file` may start. A split's own folder comes first, as two splits may use the same names."""
    subset, split = subset_of(file), _split_of(file, root)
    names = [subset, subset.replace("-dev", ""), *SPLIT_FOLDERS.get(split or "", ())]
    inside = ["images", "data", "JPEGImages"]
    own = [place for name in names for place in (name, f"images/{name}", f"{name}/images")]
    places = [(home, place) for home in (home_of(root), home_of(file)) for place in own]
    homes = [home_of(root), home_of(file), file.parent]
    if file.parent.name.casefold() in SPLIT_OF:
        homes.reverse()
    places += [(home, place) for home in homes for place in ("", *inside)]
    finders = {home: stoker.FileFinder(home) for home in homes}
    found = (finders[home].find(place) for home, place in dict.fromkeys(places))
    return list(dict.fromkeys(folder for folder in found if folder and folder.is_dir()))


def _is_json(name: str) -> bool:
    return name.casefold().endswith(".json")


def _candidates(root: Path) -> list[Path]:
    wanted = {"annotations", *SPLIT_OF}
    folders = [root / entry.name for entry in scan(str(root)) if entry.name.casefold() in wanted and entry.is_dir()]
    found = []
    for folder in (root, *folders):
        files = [folder / entry.name for entry in scan(str(folder)) if _is_json(entry.name) and entry.is_file()]
        if len(files) > _MOST_FILES_IN_A_FOLDER:
            files = [file for file in files if _PREFIX.match(file.name)]
        found += [file for file in files if not file.name.casefold().startswith(_OTHER_TASKS) and _is_coco(file)]
    return found


def _is_coco(file: Path) -> bool:
    """Without parsing it, which takes long for a large file that may not be needed."""
    if _PREFIX.match(file.name):
        return True
    with suppress(stoker.DataError):
        content = stoker.map_file(file)
        return b"{" in bytes(content[:100]).partition(b"[")[0] and bool(re.search(b'"images"', content))
    return False


def _split_of(file: Path, root: Path) -> str | None:
    """By the last word for a split in its name, or else by its folder. `test-dev` is a part of `test`."""
    folder = file.parent.name if file.parent != root else ""
    words = re.findall(r"[a-z]+", f"{folder} {file.stem}".casefold().replace("trainval", "train"))
    return None if "dev" in words else next((SPLIT_OF[word] for word in reversed(words) if word in SPLIT_OF), None)


def _for_training(found: list[Path], subsets: Mapping[str, str], root: Path) -> Path | None:
    if root.is_file():
        return root
    if named := [file for file in found if _split_of(file, root) == "train"]:
        return _only(named, "train", root)
    others = [name for split, name in subsets.items() if name != SUBSETS[split]]
    free = [file for file in found if not any(_answers_to(file, name, root) for name in others)]
    return _only([file for file in free if not _split_of(file, root) and "-dev" not in file.name], "train", root)


def _answers_to(file: Path, name: str, root: Path) -> bool:
    names = {subset_of(file).casefold(), file.stem.casefold(), file.name.casefold(), _split_of(file, root)}
    return name.casefold() in names or locate(name, home_of(root), is_file) == file


def _named(name: str, split: str, found: list[Path], chosen: Mapping[str, Path], root: Path) -> Path:
    if name == SUBSETS["train"] and "train" in chosen:  # as for VOC, to score CorLoc
        return chosen["train"]
    if file := _only([file for file in found if _answers_to(file, name, root)], split, root):
        return file
    raise stoker.ConfigError(
        f"dataset.subsets.{split}: there is no COCO file called {name}, in {home_of(root)} or here. "
        f"The root has: {_shown(found, root) or 'none'}."
    )


def _only(files: list[Path], split: str, root: Path) -> Path | None:
    if len(files) > 1:
        raise stoker.ConfigError(
            f"{root} has several COCO files that could be the {split} split: {_shown(files, root)}. "
            f"Choose one, as in dataset.subsets.{split}={_shown(files[-1:], root)}"
        )
    return files[0] if files else None


def _shown(files: list[Path], root: Path) -> str:
    return first_few([str(file.relative_to(home_of(root))) for file in files], 8)
