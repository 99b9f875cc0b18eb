"""Where a loader stands: an epoch, and a number of batches into it."""

import operator
from collections.abc import Iterable, Iterator
from typing import TypeVar

Batch = TypeVar("Batch")


class Cursor:
    def __init__(self) -> None:
        self.epoch = 0
        self.position = 0
        """How many of the epoch's batches have been handed out."""
        self.has_followed = False
        """Whether a framework counts the passes."""
        self._start = 0
        self._is_done = False
        self._pass: object = None
        self._lead: int | None = 0
        self._is_loaded = False

    @property
    def is_under_way(self) -> bool:
        return self._pass is not None

    def begin(self) -> tuple[int, int]:
        """The epoch and first batch of a new pass. After any other pass, finished or not, it is the next epoch."""
        if self.is_under_way:
            self.go(self.epoch + 1, 0)
        self._pass, self.position = object(), self._start
        return self.epoch, self._start

    def counting(self, batches: Iterable[Batch], length: int | None) -> Iterator[Batch]:
        """The batches of the pass that has just begun. A newer pass, or another epoch, takes the cursor over."""
        own = self._pass
        for batch in batches:
            if own is self._pass:
                self.position += 1
                self._is_done = self.position == length  # a trainer asks for no more than it was told there are
            yield batch
        if own is self._pass:
            self.go(self.epoch + 1, 0)

    def set_epoch(self, epoch: int) -> None:
        self._choose(operator.index(epoch))
        self._lead, self._is_loaded = None, False

    def load(self, epoch: int, position: int) -> None:
        self.go(epoch, position)
        self._lead, self._is_loaded = None, True

    def follow(self, count: int, length: int | None) -> None:
        """Take the epoch from a framework's count of passes.

        Fabric counts from 0 in every process, so after `set_epoch` or `load` the count is only a difference.
        A `Trainer` counts truly, and may have finished the loaded epoch early.
        """
        if length is None and self.is_under_way and not self.has_followed:
            # Without a length, a `Trainer` takes the first batch before it tells the epoch. That pass goes on.
            self.has_followed, self._lead = True, 0 if self._is_loaded else None
            return
        if self._lead is None:
            is_ahead = count > self.epoch and (not self.has_followed or self.position == length)
            self._lead = 0 if self._is_loaded and is_ahead else self.epoch + self.is_under_way - count
        self.has_followed = True
        self._choose(count + self._lead)

    def _choose(self, epoch: int) -> None:
        """A loaded position holds until its epoch has been finished."""
        self.go(epoch, self._start if epoch == self.epoch and not self._is_done else 0)

    def go(self, epoch: int, position: int) -> None:
        self.epoch, self.position, self._start = epoch, position, position
        self._is_done, self._pass = False, None
