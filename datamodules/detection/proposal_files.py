"""Finding proposal files, and reading their conventions into one: float32 x1, y1, x2, y2 on pixel edges."""

import fnmatch
import glob
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import stoker

from ..readers.errors import first_few
from ..readers.files import FileIndex, fold
from ..readers.matlab import read_mat
from .image_list import image_id

MAX_PROPOSALS = 1_000_000
"""For one image."""
REMEDY = "Choose the proposals with dataset.proposals=PATH, or set dataset.proposals=grid for sliding windows"

_METHODS = (r"selective.?search", r"edge.?box", r"voc.?\d{4}", "")  # in order of preference
_ARCHIVE = re.compile(r"\.(zip|tar(\.\w+)?|t[gbx]z2?)$", re.IGNORECASE)


class ImageProposals(NamedTuple):
    """One image's proposals, or why it has none."""

    boxes: NDArray[np.float32] = np.zeros((0, 4), np.float32)
    scores: NDArray[np.float32] = np.zeros(0, np.float32)
    fault: str = ""


class OtherImages(stoker.DataError):
    """A sound proposal file that is not for these images: it may be another year's."""


def nearby(root: Path, subset: str, ids: Sequence[str]) -> list[Path]:
    """What may hold the proposals of `subset`, in the root or up to two folders above it; the likeliest first."""
    # An archive counts as unpacked where it lies, so it is no level of its own.
    above = 2 + (not Path(*root.parts).exists() and any(map(_ARCHIVE.search, root.parts[-3:])))
    found = []
    for folder in dict.fromkeys([root, *root.parents[:above], root.resolve(), *root.resolve().parents[:above]]):
        for place in (folder, folder / "selective_search_data", folder / "proposals"):
            with suppress(stoker.DataError):  # it is somebody else's
                found += _named_for(subset, _mat_files(place))
        if folder == root and any(single_image_files(root / "proposals", ids)):
            return [*found, root / "proposals"]
    return found


def chosen(root: Path, subset: str, ids: Sequence[str], choices: Sequence[str]) -> list[Path]:
    """The same, of the files, folders and patterns that the user gave. Relative ones may start at the root."""
    paths: list[Path] = []
    for choice in choices:
        exact = FileIndex(root).locate(choice)
        if not choice or not (matches := [exact] if exact else _matching(choice, root) + _matching(choice, Path())):
            raise stoker.ConfigError(f"dataset.proposals: found no {choice!r}, here or in {root}.")
        paths += dict.fromkeys(matches)
    folders = [path for path in paths if path.is_dir()]
    per_image = [folder for folder in folders if any(single_image_files(folder, ids))]
    return per_image or _named_for(subset, [*paths, *(file for path in folders for file in _mat_files(path))]) or paths


def single_image_files(folder: Path, ids: Sequence[str]) -> list[str]:
    """Each image's own file, or "" if it has none."""
    files = FileIndex(folder)
    return [(name := files.find(f"{id_}_boxes.mat") or files.find(f"{id_}.mat")) and f"{folder}/{name}" for id_ in ids]


def subset_in_name(path: Path, wanted: str) -> str:
    """The subset that ends a file's name, if any."""
    names = sorted({fold(wanted), "trainval", "train", "val", "test"}, key=len, reverse=True)
    return next((name for name in names if fold(path.name).endswith(f"{name}.mat")), "")


def _mat_files(folder: Path) -> list[Path]:
    return [folder / name for name in FileIndex(folder).names() if name.lower().endswith(".mat")]


def _matching(pattern: str, start: Path) -> list[Path]:
    path = pattern if stoker.is_url(pattern) else str(Path(pattern).expanduser())
    on_disk = [(start / match).absolute() for match in sorted(glob.glob(path, root_dir=start))]  # noqa: PTH207
    whole = stoker.as_path(path, start)
    return on_disk or [file for file in _mat_files(whole.parent) if fnmatch.fnmatchcase(file.name, whole.name)]


def _named_for(subset: str, paths: Iterable[Path]) -> list[Path]:
    fitting, ranked = [fold(subset)] + ["trainval"] * (fold(subset) in ("train", "val")), []
    for path in paths:
        method = next(method for method in _METHODS if re.search(method, path.name, re.IGNORECASE))
        with suppress(stoker.DataError):
            if (own := subset_in_name(path, subset)) in fitting and (method or "boxes" in read_mat(path, ())):
                ranked.append((_METHODS.index(method), fitting.index(own), path))
    return [path for *_, path in sorted(ranked)]


def read_single_images(folder: Path, ids: Sequence[str]) -> Iterator[tuple[str, ImageProposals]]:
    """A file for each image, with a matrix of 0-based x1, y1, x2, y2."""
    files = single_image_files(folder, ids)
    _require_all(folder, ids, dict(zip(ids, files, strict=True)).__getitem__)
    for file in stoker.read_ahead(files):
        try:
            yield file, _converted(*_variables(stoker.as_path(file)), columns=[0, 1, 2, 3], base=0)
        except stoker.DataError as error:
            yield file, ImageProposals(fault=error.reason)


def read_collection(path: Path, ids: Sequence[str], order: Sequence[str]) -> Iterator[tuple[str, ImageProposals]]:
    """A cell of matrices of 1-based y1, x1, y2, x2. They belong to the ids in `images`, or else to `order`."""
    if (stored := read_mat(path, ["images"]).get("images")) is not None:
        names = stored if isinstance(stored, list) else [stored]
        if not all(isinstance(name, str) for name in names):
            raise stoker.DataError(path, "has 'images' that is not a cell of strings")
        order = [image_id(name.strip()) for name in names]
    exact = {name: row for row, name in enumerate(order)}
    row_of = {fold(name): row for name, row in exact.items()}
    _require_all(path, ids, lambda id_: fold(id_) in row_of)
    boxes, scores = _variables(path)
    if not isinstance(boxes, list):
        raise stoker.DataError(path, "has one image's boxes. Give the folder of such files as dataset.proposals")
    if len(boxes) != len(order):
        reason = f"has boxes for {len(boxes)} images where the list has {len(order)}"
        raise (OtherImages if stored is None else stoker.DataError)(path, f"{reason}. {REMEDY}")
    if scores is not None and (not isinstance(scores, list) or len(scores) != len(boxes)):
        raise stoker.DataError(path, f"needs a cell of scores for each of its {len(boxes)} cells of boxes")
    for row in (exact.get(id_, row_of[fold(id_)]) for id_ in ids):
        yield str(path), _converted(boxes[row], scores[row] if scores else None, columns=[1, 0, 3, 2], base=1)


def _require_all(path: Path, ids: Sequence[str], is_covered: Callable[[str], object]) -> None:
    if missing := [id_ for id_ in ids if not is_covered(id_)]:
        reason = f"has no proposals for {len(missing)} of the {len(ids)} images ({first_few(missing)}). {REMEDY}"
        raise (OtherImages if len(missing) == len(ids) else stoker.DataError)(path, reason)


def _variables(path: Path) -> tuple[Any, Any]:
    if "boxes" not in (found := read_mat(path, ("boxes", "boxScores", "scores"))):
        raise stoker.DataError(path, f"has no variable 'boxes'; it has {first_few(list(found), 20) or 'none'}")
    return found["boxes"], found.get("boxScores", found.get("scores"))


def _is_numeric(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "iuf"


def _converted(matrix: Any, scores: Any, columns: list[int], base: int) -> ImageProposals:
    if not _is_numeric(matrix) or not (scores is None or _is_numeric(scores)):
        return ImageProposals(fault="has boxes or scores that are not numbers")
    if matrix.size == 0:
        return ImageProposals()
    if matrix.shape[1:] not in ((4,), (5,)) or len(matrix) > MAX_PROPOSALS:
        expected = f"up to {MAX_PROPOSALS:,} rows of 4 columns, or of 5 with scores"
        return ImageProposals(fault=f"has boxes with shape {matrix.shape}; expected {expected}")
    if scores is None:
        scores = matrix[:, 4] if matrix.shape[1] == 5 else np.zeros(len(matrix))
    if scores.size != len(matrix):
        return ImageProposals(fault=f"does not have one score for each of {len(matrix)} boxes")
    boxes = matrix[:, columns].astype(np.float32, order="C")  # first, because unsigned subtraction wraps
    if not (np.isfinite(boxes).all() and np.isfinite(scores).all()):
        return ImageProposals(fault="has boxes or scores that are not finite")
    boxes += np.array([0, 0, 1, 1], np.float32) - base
    if (boxes[:, 2:] < boxes[:, :2]).any():
        return ImageProposals(fault="has boxes that end before they start. Do they hold a width and a height?")
    return ImageProposals(boxes, scores.ravel().astype(np.float32))
