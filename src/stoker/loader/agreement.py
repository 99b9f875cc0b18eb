"""A loader's seed, and how its ranks keep to one order.

They talk through the process group's store and not by collectives, so that rank 0 alone may look at a batch.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import torch
import torch.distributed

from stoker.base import ranks
from stoker.base.errors import ConfigError

Batch = TypeVar("Batch")

_shared_by_size = Counter[int]()


@dataclass
class Seed:
    given: int | None
    generator: torch.Generator | None = None
    _drawn: int | None = None
    _key: str = ""
    _is_agreed: bool = False

    def shared(self, size: int) -> "Seed":
        """The seed of rank 0, on every rank. They must share those for data of one `size` in the same order."""
        _shared_by_size[size] += 1
        return replace(self, _key=f"stoker/{size}/{_shared_by_size[size]}", _is_agreed=False)

    @property
    def value(self) -> int:
        """It is drawn on first use, as `DataLoader` draws its own."""
        if self.given is not None:
            return self.given
        if self._drawn is None:
            self._drawn = int(torch.randint(2**62, (), generator=self.generator, device="cpu"))
        if not self._is_agreed and (store := self._store()):
            is_first = ranks.position()[0] == 0
            agreed = store.compare_set(self._key, "", str(self._drawn)) if is_first else store.get(self._key)
            self._drawn, self._is_agreed = int(agreed), True
        return self._drawn

    def restore(self, value: int) -> None:
        self._drawn, self._is_agreed = value, True

    def note_leaving(self, epoch: int, position: int) -> None:
        """Tell the other ranks that this one broke off an epoch, and has begun the next."""
        if store := self._store():
            store.set(f"{self._key}/{epoch}", str(position))

    def while_together(self, batches: Iterable[Batch], epoch: int, start: int) -> Iterator[Batch]:
        """Stops where another rank has left the epoch, since the shares of two epochs overlap."""
        store, key = self._store(), f"{self._key}/{epoch}"
        for position, batch in enumerate(batches, start + 1):
            if store and position.bit_count() == 1 and store.check([key]) and int(store.get(key)) < position:
                raise ConfigError(
                    "Another rank broke off this pass over the Loader and began the next, so the ranks would share "
                    "out different orders. Call loader.set_epoch(epoch) on every rank at the start of each epoch."
                )
            yield batch

    def _store(self) -> Any:
        world = torch.distributed.group.WORLD if self._key and ranks.position()[1] > 1 else None
        return world and world.get_group_store()
