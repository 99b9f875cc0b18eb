"""Each image's proposals: from a flat index in the cache, or from a grid."""

import functools
import itertools
import json
import logging
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
import xxhash
from numpy.typing import NDArray

import stoker

from ..readers.annotations import far_outside, overhang
from ..readers.errors import first_few
from ..readers.files import identity_of
from . import proposal_files as files
from .image_list import ImageList

log = logging.getLogger(__name__)

BoxesAndScores = tuple[NDArray[np.float32], NDArray[np.float32]]
"""[R,4] and [R]."""

_INDEX_VERSION = 3
_GRID_SIDES = (1, 3 / 4, 1 / 2, 3 / 8, 1 / 4, 1 / 6)
_GRID_STEPS_PER_SIDE = 3


class GridProposals:
    """Sliding windows from a sixth of each side to all of it, a third of a window apart."""

    def __init__(self) -> None:
        steps = {side: round((1 - side) / side * _GRID_STEPS_PER_SIDE) for side in _GRID_SIDES}
        starts = {side: np.linspace(0, 1 - side, count + 1) for side, count in steps.items()}
        boxes = [
            (left, top, left + width, top + height)
            for height, width in itertools.product(_GRID_SIDES, repeat=2)
            if 1 / 3 <= width / height <= 3 and (height, width) != (1, 1)
            for top, left in itertools.product(starts[height], starts[width])
        ]
        self._unit = np.array(boxes, np.float32)
        self.fingerprint: object = self._unit.tobytes()

    def read(self, row: int, size: stoker.Size) -> BoxesAndScores:
        return np.rint(self._unit * np.array(size[::-1] * 2, np.float32)), np.zeros(len(self._unit), np.float32)


class StoredProposals:
    """Proposals in the cache. They are memory-mapped, so that workers and ranks share one copy.

    Args:
        folder: What `open_proposals` wrote.
    """

    def __init__(self, folder: Path) -> None:
        notes = json.loads((folder / "notes.json").read_text())
        self._folder, self._offsets, self.extents = folder, np.array(notes["offsets"]), np.array(notes["extents"])
        self.files, self.fingerprint, self._faults = np.array(notes["files"]), notes["digest"], dict(notes["faults"])

    @functools.cached_property
    def _mapped(self) -> BoxesAndScores:
        boxes, scores = (stoker.map_file(self._folder / name) for name in ("boxes", "scores"))
        return np.frombuffer(boxes, np.float32).reshape(-1, 4), np.frombuffer(scores, np.float32)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in self.__dict__.items() if name != "_mapped"}

    def read(self, row: int, size: stoker.Size) -> BoxesAndScores:
        """Those of an image of `size`, clipped to it."""
        own = slice(self._offsets[row], self._offsets[row + 1])
        boxes, fault = self._mapped[0][own], self._faults.get(row)
        if overhang(extent := self.extents[row].tolist(), size) > 0:
            if outside := far_outside(extent, size):
                fault = f"{outside}. Are the axes swapped? Only a file for many images has y before x"
            boxes = np.clip(boxes, 0, np.array(size[::-1] * 2, np.float32))
        if fault:
            raise stoker.DataError(str(self.files[row % len(self.files)]), fault)
        return boxes, self._mapped[1][own]


def open_proposals(
    root: Path, images: ImageList, ids_of: Callable[[str], list[str]], choices: Sequence[str], cache: stoker.Cache
) -> GridProposals | StoredProposals:
    """The proposals that `choices` name, or without any the first near the root that are for these images.

    `ids_of` gives a subset's list, which is the order of a file that has no ids and is named after it.
    """
    subset, ids = images.subset, images.ids
    if list(choices) == ["grid"] or not ids:
        return GridProposals()
    if not (paths := files.chosen(root, subset, ids, choices) if choices else files.nearby(root, subset, ids)):
        reason = f"There is no file such as SelectiveSearch*{subset}.mat in {root} or two folders above it"
        raise stoker.ConfigError(f"{reason}. {files.REMEDY}.")
    orders = [[] if path.is_dir() else ids_of(files.subset_in_name(path, subset) or subset) or ids for path in paths]
    inputs = [own for path in paths for own in (files.single_image_files(path, ids) if path.is_dir() else [path])]

    def fill(folder: Path) -> None:
        refusals = []
        for path, order in zip(paths, orders, strict=True):
            try:
                found = files.read_collection(path, ids, order) if order else files.read_single_images(path, ids)
                return _write(folder, found)
            except files.OtherImages as error:  # several years' files often lie side by side
                refusals.append(error)
        raise refusals[0]

    key = _INDEX_VERSION, list(map(identity_of, inputs)), ids, orders
    proposals = StoredProposals(cache.folder("proposals", key, fill))
    log.info("The proposals for %s are from %s.", subset, first_few(proposals.files[:2].tolist(), 1))
    return proposals


def _write(folder: Path, images: Iterable[tuple[str, files.ImageProposals]]) -> None:
    """An image at a time, since all of them may take gigabytes."""
    offsets, extents, origins, faults, digest = [0], [], [], [], xxhash.xxh3_128()
    with (folder / "boxes").open("wb") as boxes, (folder / "scores").open("wb") as scores:
        for row, (origin, image) in enumerate(images):
            for file, array in ((boxes, image.boxes), (scores, image.scores)):
                file.write(content := array.tobytes())
                digest.update(content)
            offsets.append(offsets[-1] + len(image.boxes))
            x1, y1, x2, y2 = image.boxes.T if len(image.boxes) else np.zeros((4, 1))
            extents.append([float(side) for side in (x1.min(), y1.min(), x2.max(), y2.max())])
            origins.append(origin)
            faults += [(row, image.fault)] if image.fault else []
    digest.update(np.array(offsets, np.int64).tobytes())
    origins = origins if len(set(origins)) > 1 else origins[:1]
    notes = {"offsets": offsets, "extents": extents, "files": origins, "faults": faults, "digest": digest.hexdigest()}
    (folder / "notes.json").write_text(json.dumps(notes))
