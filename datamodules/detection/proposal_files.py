"""Finding proposal files, and reading their conventions into one: float32 x1, y1, x2, y2 on pixel edges."""

import glob
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import stoker

from ..lists import first_few
from ..matlab import mat_variables, read_mat
from ..paths import locate
from .listing import Layout, Listing, image_id

MAX_PROPOSALS = 1_000_000
"""For one image."""

_fold = stoker.FileFinder.fold
_METHODS = (r"selective.?search", r"edge.?box", r"voc.?\d{4}")  # in order of preference
_ARCHIVE = re.compile(r"\.(zip|tar(\.\w+)?|t[gbx]z2?)$", re.IGNORECASE)
_YEAR = re.compile(r"(?<!\d)20\d\d(?!\d)")
_VARIABLES = ("boxes", "boxScores", "scores")
_REMEDY = "Choose the proposals with dataset.proposals=PATH, or dataset.proposals=grid for none"


class Entry(NamedTuple):
    """One image's proposals, or why it has none."""

    boxes: NDArray[np.float32] = np.zeros((0, 4), np.float32)
    scores: NDArray[np.float32] = np.zeros(0, np.float32)
    fault: str = ""


class OtherImages(stoker.DataError):
    """A sound proposal file of another subset or year."""


class OtherCount(stoker.DataError):
    """A file without ids that is too long or too short: of another year, or cut short."""


def nearby(layout: Layout, subset: str) -> list[Path]:
    """What may hold the proposals of `subset`, in the root or up to two folders above it; the likeliest first."""
    root = layout.root
    # An archive counts as unpacked where it lies, so it is no level of its own.
    above = 2 + (not Path(*root.parts).exists() and any(map(_ARCHIVE.search, root.parts[-3:])))
    folders = dict.fromkeys(folder for start in (root, root.resolve()) for folder in (start, *start.parents[:above]))
    found, per_image = [], root / "proposals"
    for folder in folders:
        for place in (folder, folder / "selective_search_data", folder / "proposals"):
            with suppress(stoker.DataError):  # absent, or somebody else's
                found += _named_for(subset, stoker.visible_entries(place))
        if folder == root and _has_single_images(per_image, layout.ids(subset)):
            return [*found, per_image]
    return found


def chosen(layout: Layout, subset: str, choices: Sequence[str]) -> list[Path]:
    """The same, of the files, folders and patterns that the user gave. Relative ones may start at the root."""
    files: list[Path] = []
    for choice in choices:
        exact = [place] if (place := locate(choice, layout.root)) else []
        matches = exact or [match for start in (layout.root, Path()) if choice for match in _matching(choice, start)]
        if not matches:
            raise stoker.ConfigError(f"dataset.proposals: found no {choice!r}, here or in {layout.root}.")
        files += dict.fromkeys(matches)
    for folder in (path for path in files if path.is_dir()):
        if _has_single_images(folder, layout.ids(subset)):
            return [folder]
    inside = [entry for path in files if path.is_dir() for entry in stoker.visible_entries(path)]
    return _named_for(subset, files + inside) or files


def _matching(pattern: str, start: Path) -> list[Path]:
    path = pattern if stoker.is_url(pattern) else str(Path(pattern).expanduser())
    if on_disk := sorted(glob.glob(path, root_dir=start)):  # noqa: PTH207 (may be absolute)
        return [(start / match).absolute() for match in on_disk]
    whole = stoker.as_path(path, start)
    return sorted(match for match in whole.parent.glob(whole.name or ".*") if not match.name.startswith("."))


def _has_single_images(folder: Path, ids: Sequence[str]) -> bool:
    return any(single_image_files(folder, ids))


def single_image_files(folder: Path, ids: Sequence[str]) -> list[Path | None]:
    finder = stoker.FileFinder(folder)
    return [finder.find(f"{name}_boxes.mat") or finder.find(f"{name}.mat") for name in ids]


def _subset_of(path: Path, wanted: str) -> str | None:
    """The subset that ends a file's name."""
    names = sorted({_fold(wanted), "trainval", "train", "val", "test"}, key=len, reverse=True)
    return next((name for name in names if _fold(path.name).endswith(f"{name}.mat")), None)


def _named_for(subset: str, paths: Sequence[Path]) -> list[Path]:
    fitting = [_fold(subset)] + ["trainval"] * (_fold(subset) in ("train", "val"))
    ranked = []
    for path in paths:
        if (own := _subset_of(path, subset)) in fitting:
            methods = [rank for rank, method in enumerate(_METHODS) if re.search(method, path.name, re.IGNORECASE)]
            if methods or _has_boxes(path):
                ranked.append((min(methods, default=len(_METHODS)), own != fitting[0], path))
    return [path for *_, path in sorted(ranked)]


def _has_boxes(path: Path) -> bool:
    with suppress(stoker.DataError):
        return "boxes" in mat_variables(path)
    return False


def order_of(path: Path, layout: Layout, listing: Listing) -> list[str]:
    """The images that a file without ids is for: those of the list that it is named after."""
    subset = _subset_of(path, listing.subset) or listing.subset
    return layout.ids(subset) or listing.ids


def uncovered(path: Path, listing: Listing, missing: Sequence[str]) -> stoker.DataError:
    kind = OtherImages if len(missing) == len(listing.ids) else stoker.DataError
    return kind(
        path,
        f"does not cover the images: it has no proposals for {len(missing)} of the {len(listing.ids)} "
        f"in {listing.subset} ({first_few(missing)}). {_REMEDY}",
    )


def read_collection(path: Path, listing: Listing, order: Sequence[str], root: Path) -> Iterator[Entry]:
    """A cell of matrices of 1-based y1, x1, y2, x2. They belong to the ids in `images`, or else to `order`."""
    stored = read_mat(path, ["images"]).get("images")
    ids = order if stored is None else _ids(path, stored)
    exact = {name: row for row, name in enumerate(ids)}
    row_of = {_fold(name): row for name, row in exact.items()}
    if missing := [name for name in listing.ids if _fold(name) not in row_of]:
        raise uncovered(path, listing, missing)
    boxes, scores = _variables(path)
    if not isinstance(boxes, list):
        raise stoker.DataError(path, "has one image's boxes. Give the folder of such files as dataset.proposals")
    if len(boxes) != len(ids):
        if stored is not None:
            raise stoker.DataError(path, f"has {len(boxes)} cells of boxes for {len(ids)} ids in 'images'")
        kind = OtherImages if _years_differ(path, root) else OtherCount
        raise kind(
            path,
            f"does not cover the images: it has no ids, and boxes for {len(boxes)} images where the list "
            f"has {len(ids)}. {_REMEDY}",
        )
    if scores is not None and (not isinstance(scores, list) or len(scores) != len(boxes)):
        raise stoker.DataError(path, f"needs a cell of scores for each of its {len(boxes)} cells of boxes")
    for row in (exact.get(name, row_of[_fold(name)]) for name in listing.ids):
        yield _entry(boxes[row], scores[row] if scores else None, columns=[1, 0, 3, 2], base=1)


def _years_differ(path: Path, root: Path) -> bool:
    ours, theirs = (set(_YEAR.findall(name)) for name in (f"{root.name} {root.resolve().name}", path.name))
    return bool(ours and theirs) and ours.isdisjoint(theirs)


def read_single_image(path: Path) -> Entry:
    """A matrix of 0-based x1, y1, x2, y2."""
    try:
        return _entry(*_variables(path), columns=[0, 1, 2, 3], base=0)
    except stoker.DataError as error:
        return Entry(fault=error.reason)


def _variables(path: Path) -> tuple[Any, Any]:
    found = read_mat(path, _VARIABLES)
    if "boxes" not in found:
        raise stoker.DataError(path, f"has no variable 'boxes'; it has {', '.join(mat_variables(path)) or 'none'}")
    return found["boxes"], found.get("boxScores", found.get("scores"))


def _ids(path: Path, stored: Any) -> list[str]:
    names = [stored] if isinstance(stored, str) else stored
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise stoker.DataError(path, "has 'images' that is not a cell of strings")
    return [image_id(name.strip()) for name in names]


def _is_numeric(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "iuf"


def _entry(matrix: Any, scores: Any, columns: list[int], base: int) -> Entry:
    if _is_numeric(matrix) and matrix.size == 0:
        return Entry()
    if not _is_numeric(matrix) or matrix.shape[1:] not in ((4,), (5,)):
        found = f"shape {matrix.shape}" if _is_numeric(matrix) else "no numbers"
        return Entry(fault=f"has boxes with {found}; expected a matrix of 4 columns, or 5 with scores")
    if len(matrix) > MAX_PROPOSALS:
        return Entry(fault=f"has {len(matrix):,} boxes; the limit for one image is {MAX_PROPOSALS:,}")
    if scores is None:
        scores = matrix[:, 4] if matrix.shape[1] == 5 else np.zeros(len(matrix))
    if not _is_numeric(scores) or scores.size != len(matrix):
        return Entry(fault=f"does not have one score for each of {len(matrix)} boxes")
    boxes = matrix[:, columns].astype(np.float32, order="C")  # first, because unsigned subtraction wraps
    if not (np.isfinite(boxes).all() and np.isfinite(scores).all()):
        return Entry(fault="has boxes or scores that are not finite")
    boxes += np.array([0, 0, 1, 1], np.float32) - base
    if (boxes[:, 2:] < boxes[:, :2]).any():
        return Entry(fault="has boxes that end before they start. Do they hold a width and a height, not a corner?")
    return Entry(boxes, scores.ravel().astype(np.float32))
