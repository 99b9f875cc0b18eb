"""Each image's proposals: from a flat index in the cache, or from a grid."""

import functools
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

import stoker

from . import proposal_files as files
from .bounds import far_outside, overhang
from .listing import Layout, Listing

log = logging.getLogger(__name__)

Found = tuple[NDArray[np.float32], NDArray[np.float32]]
"""Boxes [R,4] and scores [R]."""

_INDEX_VERSION = 1
_GRID_SIDES = (1, 3 / 4, 1 / 2, 3 / 8, 1 / 4, 1 / 6)
_GRID_STEPS_PER_SIDE = 3


class Grid:
    """Sliding windows from a sixth of each side to all of it, a third of a window apart."""

    def __init__(self) -> None:
        boxes = [
            (left, top, left + width, top + height)
            for height in _GRID_SIDES
            for width in _GRID_SIDES
            if 1 / 3 <= width / height <= 3 and (height, width) != (1, 1)
            for top in _starts(height)
            for left in _starts(width)
        ]
        self._unit = np.array(boxes, np.float32)

    def read(self, row: int, size: stoker.Size) -> Found:
        boxes = np.rint(self._unit * np.array(size[::-1] * 2, np.float32))
        return boxes, np.zeros(len(boxes), np.float32)

    def fits(self, row: int, size: stoker.Size) -> bool:
        return True

    def fingerprint(self) -> object:
        return self._unit.tobytes()


def _starts(side: float) -> list[float]:
    starts: list[float] = np.linspace(0, 1 - side, round((1 - side) / side * _GRID_STEPS_PER_SIDE) + 1).tolist()
    return starts


class Index:
    """Memory-mapped, so that workers and ranks share one copy."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        with np.load(folder / "images.npz") as images:
            self._ids, self._origins = images["ids"], images["origins"]
            self._offsets, self._extents = images["offsets"], images["extents"]
            self._faults = dict(zip(images["faulty"].tolist(), images["faults"].tolist(), strict=True))
            self._digest = str(images["digest"])

    @functools.cached_property
    def _mapped(self) -> Found:
        if not self._offsets[-1]:  # an empty file cannot be mapped
            return files.Entry()[:2]
        boxes, scores = (np.asarray(np.memmap(self._folder / name, np.float32, "r")) for name in ("boxes", "scores"))
        return boxes.reshape(-1, 4), scores

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name != "_mapped"}

    def read(self, row: int, size: stoker.Size) -> Found:
        if row in self._faults:
            raise self._error(row, self._faults[row])
        own = slice(self._offsets[row], self._offsets[row + 1])
        boxes, scores = self._mapped[0][own], self._mapped[1][own]
        if overhang(extent := self._extents[row].tolist(), size) > 0:
            if fault := far_outside(extent, size):
                raise self._error(
                    row,
                    f"{fault}. Are the axes swapped? A file for many images holds y1, x1, y2, x2, and a file for "
                    "one x1, y1, x2, y2",
                )
            boxes = np.clip(boxes, 0, np.array(size[::-1] * 2, np.float32))
        return boxes, scores

    def fits(self, row: int, size: stoker.Size) -> bool:
        return not far_outside(self._extents[row].tolist(), size)

    def _error(self, row: int, reason: str) -> stoker.DataError:
        return stoker.DataError(self.origin(row), f"for image {self._ids[row]}, {reason}")

    def origin(self, row: int) -> str:
        return str(self._origins[row if len(self._origins) > 1 else 0])

    def fingerprint(self) -> object:
        return self._digest


def _write_index(folder: Path, ids: Sequence[str], origins: Sequence[Path], entries: Iterable[files.Entry]) -> None:
    offsets, extents = np.zeros(len(ids) + 1, np.int64), np.zeros((len(ids), 4), np.float32)
    faults, digest = {}, xxhash.xxh3_128()
    with (folder / "boxes").open("wb") as boxes, (folder / "scores").open("wb") as scores:
        for row, entry in enumerate(entries):
            for file, array in ((boxes, entry.boxes), (scores, entry.scores)):
                file.write(content := array.tobytes())
                digest.update(content)
            offsets[row + 1] = offsets[row] + len(entry.boxes)
            if len(entry.boxes):
                extents[row] = [entry.boxes[:, 0].min(), entry.boxes[:, 1].min(), *map(np.max, entry.boxes.T[2:])]
            if entry.fault:
                faults[row] = entry.fault
    digest.update(offsets.tobytes())
    np.savez(
        folder / "images.npz",
        ids=np.array(ids, str),
        origins=np.array([str(origin) for origin in origins]),
        offsets=offsets,
        extents=extents,
        faulty=np.array(list(faults), np.int64),
        faults=np.array(list(faults.values()), str),
        digest=digest.hexdigest(),
    )


def open_proposals(layout: Layout, listing: Listing, choices: Sequence[str], cache: stoker.Cache) -> Grid | Index:
    """The proposals that `choices` name, or without any those found near the root, or else the grid."""
    subset = listing.subset
    if list(choices) == ["grid"]:
        log.info("The proposals for %s are a dense multi-scale grid of boxes.", subset)
        return Grid()
    candidates = files.chosen(layout, subset, choices) if choices else files.nearby(layout, subset)
    collections = [path for path in candidates if not path.is_dir()]
    folder = next((path for path in candidates if path.is_dir()), None)
    if candidates and candidates[0] != folder:
        try:
            index = _index_collection(collections, layout, listing, cache)
        except (files.OtherImages, files.OtherCount) as error:
            if choices or (folder is None and isinstance(error, files.OtherCount)):
                raise
            log.info("Passed over %s, as being for other images than %s.", ", ".join(map(str, collections)), subset)
        else:
            log.info("The proposals for %s are from %s.", subset, index.origin(0))
            return index
    if folder:
        log.info("The proposals for %s are from %s.", subset, folder)
        return _index_folder(folder, listing, cache)
    log.warning(
        "Found no proposal file for these images, such as SelectiveSearch*%s.mat, in %s or two folders above it, so "
        "%s uses a dense multi-scale grid of boxes. For published scores, set dataset.proposals=PATH.",
        *(subset, layout.root, subset),
    )
    return Grid()


def _index_folder(folder: Path, listing: Listing, cache: stoker.Cache) -> Index:
    found = files.single_image_files(folder, listing.ids)
    if missing := [name for name, path in zip(listing.ids, found, strict=True) if path is None]:
        raise files.uncovered(folder, listing, missing)
    paths = list(filter(None, found))

    def fill(into: Path) -> None:
        _write_index(into, listing.ids, paths, map(files.read_single_image, stoker.read_ahead(paths)))

    return Index(cache.folder("proposals", (_INDEX_VERSION, [stoker.file_identity(path) for path in paths]), fill))


def _index_collection(candidates: Sequence[Path], layout: Layout, listing: Listing, cache: stoker.Cache) -> Index:
    """From the first candidate that is for these images: several years' files often lie side by side."""
    orders = [files.order_of(path, layout, listing) for path in candidates]

    def fill(into: Path) -> None:
        refusals: list[stoker.DataError] = []
        for path, order in zip(candidates, orders, strict=True):
            try:
                _write_index(into, listing.ids, [path], files.read_collection(path, listing, order, layout.root))
                return
            except (files.OtherImages, files.OtherCount) as error:
                refusals.append(error)
        raise next((error for error in refusals if isinstance(error, files.OtherCount)), refusals[0])

    key = _INDEX_VERSION, [stoker.file_identity(path) for path in candidates], listing.ids, orders
    return Index(cache.folder("proposals", key, fill))
