"""What Lightning, Fabric and Accelerate look for on a `DataLoader`.

Lightning and Fabric shard a loader by making it again around a wrapper of its `sampler`. The new `Loader` recognises
the `SamplerAdapter` in the wrapper, and gives its rank's share of the first one's order.
"""

from collections.abc import Iterator
from typing import Any, NoReturn

from torch.utils.data import DistributedSampler

from stoker.base.errors import ConfigError
from stoker.loader.epochs import Epochs


class SamplerAdapter:
    """A loader's `sampler`. Frameworks tell it the epoch. Its other attributes are those of the user's sampler."""

    epochs: Epochs
    wrapped: Any

    def __init__(self, epochs: Epochs, sampler: Any) -> None:
        vars(self).update(epochs=epochs, wrapped=sampler)

    def set_epoch(self, epoch: int) -> None:
        self.epochs.follow(epoch)

    def __iter__(self) -> Iterator[int]:
        return self.epochs.next_indices()

    def __len__(self) -> int:
        return self.epochs.count_indices()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__dict__.get("wrapped"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.wrapped, name, value)


class DistributedSamplerAdapter(SamplerAdapter, DistributedSampler[int]):
    """For a loader that knows its share already. Frameworks leave a `DistributedSampler` in place."""

    def __getattr__(self, name: str) -> Any:
        if name in ("rank", "num_replicas") and not hasattr(self.wrapped, name):
            return self.epochs.place()[name != "rank"]
        return super().__getattr__(name)


def adapter_in(sampler: Any) -> SamplerAdapter | None:
    """The adapter around which a framework has made this distributed sampler."""
    held = getattr(sampler.dataset, "__dict__", {}).values() if isinstance(sampler, DistributedSampler) else ()
    return next((value for value in held if isinstance(value, SamplerAdapter)), None)


class CollateGuard:
    """Stands in for `collate_fn`, since a plain `DataLoader` made from a loader's parts would drop its steps."""

    def __init__(self, collate_fn: Any) -> None:
        self.wrapped = collate_fn

    def __call__(self, samples: list[Any]) -> NoReturn:
        raise ConfigError(
            "A stoker.Loader was rebuilt as a plain DataLoader, which would leave out its steps. Iterate the Loader "
            "itself: shard=True shares its batches among the ranks, and device= moves them."
        )
