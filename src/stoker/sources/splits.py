"""Which samples make train, val and test, whichever splits the files have."""

import logging
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from stoker.base.errors import ConfigError
from stoker.sources.holding_out import RULE, hold_out
from stoker.sources.reader import Reader
from stoker.sources.source import Source, Subset, fingerprint

log = logging.getLogger(__name__)

SPLITS = ("train", "val", "test")


class Splits:
    """With `all_for_testing`, files that have no splits of their own are val and test whole."""

    def __init__(self, data: Reader, rule: int = RULE, all_for_testing: bool = False) -> None:
        self.rule = rule
        self._data = data
        self._all_for_testing = all_for_testing
        self._held_out_in_training = 1.0
        self._sources: dict[str, Source] = {}
        self._parts: dict[float, tuple[Subset, Subset]] = {}

    @property
    def fraction(self) -> float:
        if self._all_for_testing:
            return 0
        return self._data.default_val_fraction() if self._data.val_fraction is None else self._data.val_fraction

    def origin(self, split: str) -> str | None:
        """The split on disk that `split` is read from."""
        if split not in SPLITS:
            raise ConfigError(f"There is no split called {split!r}. Choose from: {', '.join(SPLITS)}.")
        from_train = ["train"] if self.fraction or self._all_for_testing else []
        choices: Mapping[str, list[str]] = {
            "train": ["train"],
            "val": [*from_train, "val", "test"],
            "test": ["test", *from_train],
        }
        on_disk = self._data.splits()
        origin = next((origin for origin in choices[split] if origin in on_disk), None)
        return None if (split, origin) == ("val", "test") and not self._data.has_labels("test") else origin

    def distinct(self) -> list[str]:
        val, test = self.origin("val"), self.origin("test")
        stand_in = "val" if val == "test" else "test" if test == "train" else None
        return [split for split in SPLITS if self.origin(split) and split != stand_in]

    def source(self, split: str) -> Source:
        if split not in self._sources:
            source = self._open(split)
            if len(source) == 0:
                raise ConfigError(f"The {split} split of {self._data._location} has no samples.")
            self._sources[split] = source
        return self._sources[split]

    def unsplit(self) -> Source | None:
        """All the samples, if the files have no splits of their own."""
        if set(self._data.splits()) != {"train"}:
            return None
        source = self.source("train")
        return source.whole if isinstance(source, Subset) else source

    def not_held_out(self) -> NDArray[np.int64] | slice:
        source = self.source("train") if self.fraction else None  # opening it may need files that testing does not
        return source.indices if isinstance(source, Subset) else slice(None)

    def for_evaluating(self, trained_on: str | None, trained_in: str, held_out: float) -> "Splits":
        """These splits, or else all the files as val and test if none was held out for this model.

        Its `unsplit` data had the fingerprint `trained_on` and the root `trained_in`, and `held_out` was its fraction.
        """
        if self._all_for_testing:
            return self
        data, unsplit = self._data, self.unsplit()
        self._held_out_in_training = held_out if unsplit is not None or data._location == trained_in else 1
        if unsplit is None:
            return self
        if not data.has_labels("train"):
            return Splits(data, self.rule, all_for_testing=True)
        is_changed = fingerprint(unsplit) != trained_on
        is_other_data = is_changed and data._location != trained_in
        if data.val_fraction == 0 or is_other_data:
            log.warning("All of %s is evaluated. That flatters a model that was trained on some of it.", data._location)
            return Splits(data, self.rule, all_for_testing=True)
        if is_changed:
            log.warning(
                "%s has changed since training, so a few of its held-out samples may have been trained on. "
                "If it is all new, dataset.val_fraction=0 evaluates all of it.",
                data._location,
            )
        return self

    def _open(self, split: str) -> Source:
        data, origin, fraction = self._data, self.origin(split), self.fraction
        if origin is None:
            raise ConfigError(f"{data._location} has no {split} split; it has {', '.join(data.splits()) or 'none'}.")
        if origin == "train" and fraction:
            if fraction not in self._parts:
                self._parts[fraction] = hold_out(data.open("train"), fraction, self.rule)
            kept, held = self._parts[fraction]
            if split == "train":
                return kept
            log.info("%s is %d samples held out of train (val_fraction=%g).", split, len(held), fraction)
            if fraction > self._held_out_in_training:
                log.warning(
                    "dataset.val_fraction was %g in training, so some of them were trained on. That flatters scores.",
                    self._held_out_in_training,
                )
            return held
        if (split, origin) == ("val", "test"):
            log.info(
                "There is no validation split, so val is the test split, and picking the best checkpoint on "
                "it flatters the score. dataset.val_fraction=0.1 holds out part of train instead."
            )
        return data.open(origin)
