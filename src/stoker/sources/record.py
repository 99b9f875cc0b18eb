"""The record in a checkpoint of which samples a run trained and validated on, and finding those samples again.

Every sample has a *key*, a hash of its name and its file's path below the root. The first few thousand keys also have a
*checksum* of the sample's content. Checksums tell a moved data set from another with the same names, and find files
that were moved or renamed. A record takes 8 bytes for each sample, and reads a bounded number of files.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import torch
import xxhash
from numpy.typing import NDArray

from stoker.sources.copies import read_each
from stoker.sources.source import Source, fingerprint, name_within_file
from stoker.storage import Cache

CHECKSUMS = 2000
"""For how many samples of each split a record has checksums."""

_MOST_UNCACHED_KEYS = 200_000

Record = dict[str, Any]
"""`root`, and for each split a tensor of sorted `keys` and one of the first keys' `checksums`.

`in_trained_groups` has the keys of other splits' samples that share a group with a training sample.
"""
Flags = NDArray[np.bool_]
"""One for each sample of a source."""


class SampleHashes:
    """The keys and checksums of all samples of one split on disk."""

    def __init__(self, source: Source, split: str, root: str, cache: Cache) -> None:
        self.source, self.split, self.root, self._cache = source, split, root, cache
        self._checksums = np.zeros(len(source), np.int64)

    @cached_property
    def keys(self) -> NDArray[np.int64]:
        if len(source := self.source) <= _MOST_UNCACHED_KEYS:
            return self._make_keys()
        version = 1, fingerprint(source), self.split, self.root, source.file(0), source.file(len(source) - 1)
        return self._cache.arrays("sample-keys", version, lambda: {"keys": self._make_keys()})["keys"]

    def _make_keys(self) -> NDArray[np.int64]:
        source, first = self.source, str(self.source.file(0) or "")
        # Without a full path, or unnamed within one file, a sample is known only by its place in its split.
        is_unnamed = (
            type(source).name is Source.name and len(source) > 1 and source.file(0) == source.file(len(source) - 1)
        )
        scope = self.split if is_unnamed or not (first.startswith("/") or "://" in first) else ""
        files = enumerate(str(source.file(index) or "") for index in range(len(source)))
        texts = (f"{scope}\0{file.removeprefix(self.root)}\0{name_within_file(source, i, file)}" for i, file in files)
        keys = np.fromiter(map(_hash, texts), np.int64, len(source))
        order = keys.argsort(kind="stable")
        keys[order] += np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])  # a name may come again
        return keys

    def checksums(self, wanted: Flags) -> NDArray[np.int64]:
        """Odd where the source gives one, even where its fingerprint has to stand in, and 0 where not `wanted`."""
        missing = np.flatnonzero(wanted & (self._checksums == 0)).tolist()
        for index, own in zip(missing, read_each(self.source.checksum, missing), strict=True):
            if own is None:
                self._checksums[index] = _hash(f"{fingerprint(self.source)} {self.split} {index}") & ~1
            else:
                self._checksums[index] = _hash(repr(own)) | 1
        return self._checksums * wanted


def make_record(splits: Mapping[str, tuple[SampleHashes, Flags]], in_trained_groups: NDArray[np.int64]) -> Record:
    record: Record = {"keys": {}, "checksums": {}, "in_trained_groups": torch.from_numpy(in_trained_groups)}
    for split, (hashes, among) in splits.items():
        order = np.flatnonzero(among)[hashes.keys[among].argsort()]
        checksums = hashes.checksums(np.isin(np.arange(len(among)), order[:CHECKSUMS]))
        record["keys"][split] = torch.from_numpy(hashes.keys[order])
        record["checksums"][split] = torch.from_numpy(checksums[order[:CHECKSUMS]])
    return record | {"root": splits["train"][0].root}


def same_training(first: Record, second: Record) -> bool:
    return all(torch.equal(first[name]["train"], second[name]["train"]) for name in ("keys", "checksums"))


class Comparison:
    """Some samples of today's files, `among` those of `hashes`, set against a record."""

    def __init__(self, record: Record, hashes: SampleHashes, among: Flags) -> None:
        self._record, self._keys, self._among = record, hashes.keys, among
        keys, checksums = record["keys"], record["checksums"]
        probes = torch.cat([keys[split][: len(own)] for split, own in checksums.items()])
        known, probed = (among & np.isin(self._keys, own) for own in (torch.cat([*keys.values()]), probes))
        self._checksums = hashes.checksums(probed | (among & ~known))
        self._intact = probed & np.isin(self._keys ^ self._checksums, probes ^ torch.cat([*checksums.values()]))
        agreement = 2 * self._intact.sum() - probed.sum()
        self.is_same_data = bool(agreement > 0 or (hashes.root == record["root"] and known.any()))
        self.has_most_samples = bool(2 * known.sum() > len(keys["train"]))
        self.unchanged: Flags = known if agreement >= 0 else self._intact
        """The samples that are taken to be what they were."""

    @property
    def finds_moved_samples(self) -> bool:
        """Whether the record has a real checksum of every training sample."""
        checksums = self._record["checksums"]["train"]
        return len(checksums) == len(self._record["keys"]["train"]) and bool((checksums & 1).all())

    def were_in(self, split: str) -> Flags:
        """The samples that were in `split`, in the same place or in another."""
        keys, checksums = self._record["keys"].get(split, []), dict(self._record["checksums"])
        contents = checksums.pop(split, [])
        if split == "train":
            keys = torch.cat([keys, self._record["in_trained_groups"]])
            contents = np.setdiff1d(contents, np.concatenate([contents[:0], *checksums.values()]))  # as blank pictures
        in_place = np.isin(self._keys, keys) & (self._intact | self.is_same_data)
        return self._among & (in_place | (np.isin(self._checksums, contents) & ~self._intact))


def _hash(text: str) -> int:
    return xxhash.xxh3_64_intdigest(text.encode(errors="surrogatepass")) >> 1
