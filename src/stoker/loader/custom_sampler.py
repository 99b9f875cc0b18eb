"""The order of a user's own `sampler` or `batch_sampler`, made repeatable and dealt out to the ranks."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sized
from dataclasses import dataclass
from typing import Any

import torch

from stoker.base import randomness
from stoker.base.errors import ConfigError
from stoker.engine.sampler import Job
from stoker.loader.dataset import as_index
from stoker.storage import digest

_DRAWN_AT_ONCE = 256  # a sampler may be endless
_SPARES = 100


@dataclass
class CustomSampler:
    """A `batch_size` of None means that `sampler` gives whole batches."""

    sampler: Iterable[Any]
    batch_size: int | None
    drop_last: bool
    is_told_epochs: bool = False
    """Whether the loader passes its epochs on. Until it is told one itself, they are the user's to set."""

    def __post_init__(self) -> None:
        self._layers = [self.sampler]
        while (inner := getattr(self._layers[-1], "sampler", None)) is not None:
            self._layers.append(inner)
        self.is_distributed = bool(self._own("num_replicas") or self._own("world_size") or self._own("rank"))
        """Whether it gives each rank its own share, as `DistributedSampler` does."""
        self._began: dict[str, Any] | None = None

    def count(self) -> int:
        if not isinstance(self.sampler, Sized):
            raise TypeError(f"This loader has no length, since its {type(self.sampler).__name__} has none.")
        return len(self.sampler)

    def length(self, world_size: int) -> int:
        steps = self.count() / (self.batch_size or 1) / (1 if self.is_distributed else world_size)
        return math.floor(steps) if self.drop_last else math.ceil(steps)

    def has_moved_on(self) -> bool:
        """Whether the user has set the sampler to a later epoch than the one that was restored."""
        return not self.is_told_epochs and bool(self._began and self._own("epoch") > self._began["epochs"])

    def jobs(self, seed: int, epoch: int, start: int, rank: int, world_size: int, needs_spares: bool) -> Iterator[Job]:
        rank, world_size = (0, 1) if self.is_distributed else (rank, world_size)
        if self.is_told_epochs:
            self._set_epoch(epoch)
        drawn, counts = self._drawn(seed, epoch, self._began if start else None), Counter[int]()
        spares: tuple[int, ...] = ()
        if needs_spares:  # the sampler's own, since the data set's other samples may be held out
            first = list(itertools.islice(drawn, _SPARES))
            spares = tuple(first if self.batch_size else itertools.chain.from_iterable(first))[:_SPARES]
            drawn = itertools.chain(first, drawn)
        for step in itertools.count():
            taken = list(itertools.islice(drawn, (self.batch_size or 1) * world_size))
            if not taken or (self.drop_last and len(taken) < (self.batch_size or 1) * world_size):
                return
            if len(taken) < world_size:  # every rank must take every step
                taken = (taken * world_size)[:world_size]
            parts = [[entry] for entry in taken] if self.batch_size else taken
            keys = [[_counted(index, counts) for index in part] for part in parts]
            if step >= start:
                own = list(itertools.chain.from_iterable(keys[rank::world_size]))
                yield Job.of(epoch, (index for index, _ in own), [repeat for _, repeat in own])._replace(spares=spares)

    def state(self, is_under_way: bool) -> dict[str, Any]:
        """What it takes to draw the next epoch, or the present one again. A trainer may go on with either."""
        generators = [generator.get_state() for generator in self._generators()]
        return {"generators": generators, "began": self._began if is_under_way else None, "told": self.is_told_epochs}

    def restore(self, state: dict[str, Any]) -> None:
        self._set_generators(state)
        self._began = state["began"]
        self.is_told_epochs |= state.get("told", True)

    def _set_epoch(self, epoch: int) -> None:
        for set_epoch in self._own("set_epoch"):
            set_epoch(epoch)

    def _set_generators(self, state: dict[str, Any]) -> None:
        for generator, saved in zip(self._generators(), state["generators"], strict=False):
            generator.set_state(saved.cpu())

    def _drawn(self, seed: int, epoch: int, as_before: dict[str, Any] | None) -> Iterator[Any]:
        if as_before:
            self._set_generators(as_before)
            if not self.is_told_epochs and as_before["epochs"]:
                self._set_epoch(as_before["epochs"][0])
        generators, epochs = self.state(is_under_way=False)["generators"], list(map(int, self._own("epoch")))
        entries = itertools.chain.from_iterable([self.sampler])  # begun once, even if it is its own iterator
        for number in itertools.count():
            with randomness.global_generators(randomness.generator(seed, epoch, "order", number)):
                chunk = [self._checked(entry) for entry in itertools.islice(entries, _DRAWN_AT_ONCE)]
            if number == 0:
                start = None if self.is_distributed else digest(chunk)
                if as_before and as_before["start"] != start:
                    raise ConfigError(
                        f"Cannot resume in mid-epoch: {type(self.sampler).__name__} gives another order than when the "
                        "state was saved. Let it draw from the global generators, from a torch `generator`, or by "
                        "`set_epoch`."
                    )
                self._began = {"generators": generators, "start": start, "epochs": epochs}
            if not chunk:
                return
            yield from chunk

    def _checked(self, entry: Any) -> Any:
        if self.batch_size:
            return as_index(entry)
        if not isinstance(entry, Iterable):
            raise ConfigError(f"{type(self.sampler).__name__} gave {entry!r:.60}; expected a list of indices.")
        return list(map(as_index, entry))

    def _generators(self) -> list[torch.Generator]:
        return [generator for generator in self._own("generator") if isinstance(generator, torch.Generator)]

    def _own(self, name: str) -> list[Any]:
        return [value for layer in self._layers if (value := getattr(layer, name, None)) is not None]


def _counted(index: int, counts: Counter[int]) -> tuple[int, int]:
    counts[index] += 1
    return index, counts[index] - 1
