"""A loader's seed: the one that it was given, or else one from torch's generator that its ranks agree on."""

import itertools
from dataclasses import dataclass

import torch
import torch.distributed

from stoker.base import ranks

_shared_seeds = itertools.count()


@dataclass
class Seed:
    given: int | None
    generator: torch.Generator | None = None
    _drawn: int | None = None
    _key: str = ""

    def shared(self) -> "Seed":
        """The same seed on every rank: that of rank 0. All ranks must share their seeds in the same order."""
        return Seed(self.given, self.generator, self._drawn, f"stoker/seed/{next(_shared_seeds)}")

    @property
    def value(self) -> int:
        """It is drawn on first use, as `DataLoader` draws its own."""
        if self.given is not None:
            return self.given
        if self._drawn is None:
            self._drawn = int(torch.randint(2**62, (), generator=self.generator, device="cpu"))
        rank, world_size = ranks.position()
        if self._key and world_size > 1:
            # Through the store and not a collective, so that rank 0 alone may look at a batch.
            store = torch.distributed.group.WORLD.get_group_store()  # type: ignore[union-attr]
            agreed = store.get(self._key) if rank else store.compare_set(self._key, "", str(self._drawn))
            self._drawn, self._key = int(agreed), ""
        return self._drawn

    def restore(self, value: int) -> None:
        self._drawn, self._key = value, ""
