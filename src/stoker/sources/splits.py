"""Which samples make train, val and test, whichever splits the files have, and whether they can be scored."""

import logging
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from stoker.base.errors import ConfigError, DataError
from stoker.sources.copies import find_copies
from stoker.sources.holding_out import RULE, assign_folds, hold_out
from stoker.sources.record import Comparison, Flags, Record, SampleHashes, make_record, same_training
from stoker.sources.source import Source, describe, fingerprint, subset
from stoker.storage import Cache

log = logging.getLogger(__name__)

SPLITS = ("train", "val", "test")
TRAIN_FINGERPRINT = "the training data's fingerprint"
"""Its name in a checkpoint's `order`."""


class Files(Protocol):
    """What `Splits` needs of a `DataModule`."""

    val_fraction: float | None
    cache: Cache
    _fold: list[int] | None
    """In a cross-validation, the fold that is val and the number of folds."""

    @property
    def _location(self) -> str: ...
    def open(self, split: str) -> Source: ...
    def splits(self) -> Collection[str]: ...
    def has_labels(self, split: str) -> bool: ...
    def default_val_fraction(self) -> float: ...


@dataclass
class Splits:
    """The splits of one datamodule. Each is all or part of a split on disk, which is called its origin.

    Args:
        data: The datamodule.
        rule: The version of the rule for holding out.
        start: The datamodule's state in the checkpoint that the model's weights come from.
        evaluates: Whether those weights are only evaluated, and not trained further.
        fixed_fraction: The share to hold out, in place of the datamodule's.
    """

    data: Files
    rule: int = RULE
    start: Mapping[str, Any] | None = None
    evaluates: bool = False
    fixed_fraction: float | None = None
    record: Record | None = field(default=None, init=False)
    _opened: dict[str, SampleHashes] = field(default_factory=dict, init=False)
    _parts: dict[str, tuple[SampleHashes, Flags]] = field(default_factory=dict, init=False)
    _sources: dict[str, Source] = field(default_factory=dict, init=False)

    @property
    def fraction(self) -> float:
        """The share of train that is held out."""
        given = self.data.val_fraction if self.fixed_fraction is None else self.fixed_fraction
        return 0 if self._evaluates_all else self.data.default_val_fraction() if given is None else given

    def origin(self, split: str) -> str | None:
        """The split on disk that `split` is read from."""
        if split not in SPLITS:
            raise ConfigError(f"There is no split called {split!r}. Choose from: {', '.join(SPLITS)}.")
        from_train = ["train"] if self.fraction or (self.evaluates and self._is_unsplit) else []
        choices = {"train": ["train"], "val": [*from_train, "val", "test"], "test": ["test", *from_train]}
        on_disk = self.data.splits()
        origin = next((origin for origin in choices[split] if origin in on_disk), None)
        return None if (split, origin) == ("val", "test") and not self.data.has_labels("test") else origin

    def source(self, split: str) -> Source:
        if split not in self._sources:
            hashes, among = self._part(split)
            self._sources[split] = hashes.source if among.all() else subset(hashes.source, np.flatnonzero(among))
            if split != "train" and not among.all():
                how = "fold {} of {}".format(*fold) if (fold := self.data._fold) else f"val_fraction={self.fraction:g}"
                log.info("%s is %d samples held out of train (%s).", split, among.sum(), how)
        return self._sources[split]

    def state(self, has_samples: bool) -> dict[str, Any]:
        """Their part of a checkpoint. `samples` has a record for each training that the weights have been through."""
        whole = fingerprint(self._open("train").source) if self._is_unsplit else None
        state = {"root": self.data._location, "held_out": self.fraction, "held_out_by": self.rule, "trained_on": whole}
        state["held_out_fold"] = self.data._fold
        if has_samples and self.origin("train"):
            own = self.record = self.record or self._make_record()
            return state | {"samples": [*(one for one in self._records if not same_training(one, own)), own]}
        return state

    # Whether a score would be fair

    def check_untrained(self, split: str) -> None:
        """Raise `ConfigError` if the model has been trained on samples of `split`, or is about to be."""
        data, (hashes, among) = self.data, self._part(split)
        if self._is_unknown_here or (self.evaluates and self._is_unknown and "train" in data.splits()):
            raise ConfigError(
                f"The checkpoint is of an earlier release, which did not record its samples, and {data._location} does "
                "not have its training split as it was. So samples that were trained on might be scored.\n"
                "Use the data and the dataset.* settings of its training. If you know that it was not trained on "
                "these samples, set score_trained=true."
            )
        trained = self._trained(hashes, among)
        if not self.evaluates and hashes.split != "train" and self.origin("train"):
            trained |= self._shared_with("train", split) | self._in_trained_groups(split)
        if trained.any():
            first = describe(hashes.source, int(trained.argmax()))
            raise ConfigError(
                f"{trained.sum()} of the {among.sum()} samples of the {split} split are trained on, share a group with "
                f"one that is, or cannot be told from one. The first is {first}.\n"
                "Keep the splits apart, with the fold and the dataset.val_fraction of the training. "
                "To score these samples anyway, set score_trained=true."
            )

    def val_is_test(self) -> bool:
        """Whether val is the files' test split, or has samples of it."""
        origin = self.origin("val")
        return origin == "test" or (origin == "val" and self._has_test and bool(self._shared_with("test", "val").any()))

    def was_validated_on(self, split: str) -> bool:
        """Whether the training of `start` validated on samples of `split`."""
        found = (Comparison(record, *self._part(split)).were_in("val").any() for record in self._records[-1:])
        return self._is_unknown_here or any(found)

    def _trained(self, hashes: SampleHashes, among: Flags) -> Flags:
        trained = np.zeros_like(among)
        for record in self._records:
            found = Comparison(record, hashes, among)
            trained |= found.were_in("train")
            new = among & ~found.unchanged
            if new.any() and found.is_same_data and not found.finds_moved_samples and self._has_lost_samples(record):
                trained |= new  # they may be the lost ones
        return trained

    def _has_lost_samples(self, record: Record) -> bool:
        if "train" not in self.data.splits():
            return True
        train, keys = self._open("train"), record["keys"]["train"]
        return bool(Comparison(record, train, np.isin(train.keys, keys)).unchanged.sum() < len(keys))

    def _shared_with(self, other: str, split: str) -> Flags:
        (theirs, among_theirs), (own, among) = self._part(other), self._part(split)
        return among & np.isin(own.keys, theirs.keys[among_theirs], assume_unique=True)

    def _in_trained_groups(self, split: str) -> Flags:
        own, among = self._part(split)
        if own.split == "train" or (groups := own.source.groups()) is None:  # holding out keeps groups whole
            return np.zeros_like(among)
        trained = self.source("train").groups()
        return np.isin(groups, () if trained is None else trained)

    def _make_record(self) -> Record:
        present = {"train": True, "val": self.origin("val"), "test": self._has_test}
        parts = {split: self._part(split) for split in SPLITS if present[split]}
        in_groups = [hashes.keys[self._in_trained_groups(split)] for split, (hashes, _) in parts.items()]
        return make_record(parts, np.concatenate(in_groups))

    @cached_property
    def _has_test(self) -> bool:
        with suppress(Exception):  # training does not need it, and `task=test` says what is wrong
            return self.origin("test") == "test" and self.data.has_labels("test") and bool(self._open("test"))
        return False

    @cached_property
    def _records(self) -> list[Record]:
        """A checkpoint of an earlier release has none. Its record is made anew, if its training split is still here."""
        if not self.start or "samples" in self.start:
            return list((self.start or {}).get("samples", ()))
        then = Splits(self.data, self.start.get("held_out_by", 1), fixed_fraction=self.start["held_out"])
        with suppress(ConfigError, DataError):
            if self.start["order"] and fingerprint(then.source("train")) == self.start["order"][TRAIN_FINGERPRINT]:
                return [then._make_record()]
        return []

    @property
    def _is_unknown(self) -> bool:
        return bool(self.start and self.start["order"] and "samples" not in self.start and not self._records)

    @property
    def _is_unknown_here(self) -> bool:
        return bool(self.start and self.start["root"] == self.data._location and self._is_unknown)

    # Dividing the files

    @property
    def _is_unsplit(self) -> bool:
        return set(self.data.splits()) == {"train"}

    @cached_property
    def _is_trained_data(self) -> bool:
        train = self._open("train")
        found = (Comparison(record, train, np.ones(len(train.source), bool)) for record in self._records)
        return any(one.is_same_data and one.has_most_samples for one in found)

    @cached_property
    def _evaluates_all(self) -> bool:
        """Files without splits are val and test whole, unless some of them were held out for this model."""
        if not (self.evaluates and self._is_unsplit):
            return False
        may_hold_out = self.data.has_labels("train") and self.data.val_fraction != 0
        return not (may_hold_out and (self._is_trained_data or self._is_unknown_here))

    @cached_property
    def _held_out(self) -> Flags:
        source = self._open("train").source
        if self.data._fold and self.fixed_fraction is None:
            fold, folds = self.data._fold
            return np.equal(assign_folds(source, folds, find_copies(source, self.data.cache)), fold)
        copies = find_copies(source, self.data.cache) if self.rule > 2 else None
        return hold_out(source, self.fraction, self.rule, copies)

    def _part(self, split: str) -> tuple[SampleHashes, Flags]:
        """The split's origin, and which of that one's samples it has."""
        if split not in self._parts:
            if (origin := self.origin(split)) is None:
                has = ", ".join(self.data.splits()) or "none"
                raise ConfigError(f"{self.data._location} has no {split} split; it has {has}.")
            hashes = self._open(origin)
            among = np.ones(len(hashes.source), bool)
            if origin == "train" and self.fraction:
                among = ~self._held_out if split == "train" else self._without_trained(hashes, self._held_out)
            self._parts[split] = hashes, among
        return self._parts[split]

    def _without_trained(self, train: SampleHashes, held: Flags) -> Flags:
        """Once files have come or gone, the rule holds out others than it did. The record says which are untrained."""
        if self.start and self.evaluates:
            is_same_fold = self.data._fold in (None, self.start.get("held_out_fold"))
            if not (
                is_same_fold and self.data.val_fraction in (None, self.start["held_out"]) and self._is_trained_data
            ):
                return held
            held = np.ones_like(held)
        untrained = held & ~self._trained(train, held)
        return untrained if untrained.any() else held

    def _open(self, origin: str) -> SampleHashes:
        if origin not in self._opened:
            if len(source := self.data.open(origin)) == 0:
                raise ConfigError(f"The {origin} split of {self.data._location} has no samples.")
            self._opened[origin] = SampleHashes(source, origin, self.data._location, self.data.cache)
        return self._opened[origin]
