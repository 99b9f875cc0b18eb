"""WebDataset's tars. Members whose names agree up to the first dot make a sample, and their endings are its columns."""

import itertools
import json
import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

import stoker

from ..readers.files import FileKind
from .shard import Listing, Shard

_MEMBERS_TO_LOOK_AT = 24
_MOST_BLOCK_BYTES, _MOST_BLOCK_SAMPLES, _FEWEST_BLOCKS = 1 << 23, 256, 16


def has_labels(file: stoker.RangeFile, kind: FileKind, cache: stoker.Cache) -> bool:
    """Whether a tar starts as WebDataset's do, with a `.cls` file, or a `.json` file beside a picture."""

    def look() -> bool:
        seen = set()
        with suppress(stoker.DataError):  # reported by whoever reads it
            for key, ending, *_ in itertools.islice(_members(file, ()), _MEMBERS_TO_LOOK_AT):
                seen.add((key, "picture" if kind.fits(f".{ending}") else ending))
                if ending == "cls" or {(key, "picture"), (key, "json")} <= seen:
                    return True
        return False

    return bool(cache.arrays("shards", (file.identity, kind), lambda: {"has_labels": np.array(look())})["has_labels"])


class TarShard(Shard):
    """A sample's columns are its members, by their endings, and the keys of its `.json` member."""

    def read_alone(self, row: int) -> bytes | None:
        return None if self.file.is_remote else self.file.read(*self.arrays["places"][row].tolist())

    def read_block(self, number: int) -> Iterable[bytes]:
        if not self.file.is_remote:
            return ()
        size = self.arrays["counts"][0]
        places = self.arrays["places"][number * size :][:size].tolist()
        content = self.file.read(first := places[0][0], sum(places[-1]) - first)
        return (content[start - first : start - first + length] for start, length in places)

    def _list(self) -> Listing:
        keys, titles = [key for key in self.wanted if key != "path"], dict[str, None]()
        endings = {"json", *(title.lower() for key in keys for title in self.wanted[key])}
        rows: list[tuple[Any, str, list[Any]]] = []
        for name, members in self._samples(endings):
            values = self._document(name, members) | {ending: own[2] for ending, own in members.items()}
            titles |= dict.fromkeys(values) if not rows else {}
            cells = [next((values[t.lower()] for t in self.wanted[key] if t.lower() in values), None) for key in keys]
            chosen = [title.lower().lstrip(".") for title in self.wanted["path"]]
            pictures = [own for own in members if (own in chosen if chosen else self._kind.fits(f".{own}"))]
            if len(pictures) == 1:
                rows.append((members[pictures[0]][:2], f"{name}.{pictures[0]}", cells))
            elif pictures or any(cell is not None for cell in cells):  # or else it is a note, such as README.md
                rows.append(((min(own[0] for own in members.values()), 0), name, cells))
        rows.sort(key=lambda row: row[0])
        places = np.array([row[0] for row in rows], np.int64).reshape(-1, 2)
        # So few that a small set still has many blocks.
        size = min(_MOST_BLOCK_BYTES * len(rows) // (places[:, 1].sum() + 1), math.ceil(len(rows) / _FEWEST_BLOCKS))
        block_of = np.arange(len(rows)) // np.clip(size, 1, _MOST_BLOCK_SAMPLES)
        arrays = {"places": places, "counts": np.bincount(block_of), "bytes": np.bincount(block_of, places[:, 1])}
        columns = {key: [row[2][place] for row in rows] for place, key in enumerate(keys)}
        return Listing([row[1] for row in rows], columns, list(titles), [], arrays)

    def _samples(self, endings: Iterable[str]) -> Iterator[tuple[str, dict[str, Any]]]:
        """Each one's members: their start, size and bytes. They need not lie together, and a name may be used again."""
        samples: dict[str, dict[str, Any]] = {}
        for key, ending, *member in _members(self.file, endings):
            if ending in samples.get(key, ()):
                yield key, samples.pop(key)
            samples.setdefault(key, {})[ending] = tuple(member)
        yield from samples.items()

    def _document(self, name: str, members: dict[str, Any]) -> dict[str, Any]:
        try:
            document = json.loads(members["json"][2]) if "json" in members else None
        except (ValueError, RecursionError) as error:
            raise stoker.DataError(self.file.path, f"its member {name}.json is no JSON: {error}") from None
        return {key.lower(): value for key, value in document.items()} if isinstance(document, dict) else {}


def _members(file: stoker.RangeFile, endings: Iterable[str]) -> Iterator[tuple[str, str, int, int, bytes | None]]:
    """The key, the ending, the start and the size of each, and the bytes of those with these `endings`."""
    suffixes = tuple(f".{ending}" for ending in endings)
    for name, start, size, content in file.tar_members(lambda name: name.lower().endswith(suffixes)):
        ending = name.rpartition("/")[2].partition(".")[2]
        if ending and all(map(stoker.is_visible, name.split("/"))):
            yield name[: -len(ending) - 1], ending.lower(), start, size, content
