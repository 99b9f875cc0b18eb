"""What frameworks look for on a `DataLoader`, so that they drive a `Loader` and do not take it apart."""

from collections.abc import Iterator, Sized
from typing import Any, NoReturn

from torch.utils.data import DistributedSampler

from stoker.base.errors import ConfigError
from stoker.loading.passes import Passes


class SamplerFace(DistributedSampler[int]):
    """Lightning and Fabric leave a `DistributedSampler` in place, and tell it the epoch."""

    def __init__(self, passes: Passes, given: Any) -> None:
        self._passes = passes
        self.given = given

    def set_epoch(self, epoch: int) -> None:
        self._passes.follow(epoch)

    def __iter__(self) -> Iterator[int]:
        return self._passes.indices()

    def __len__(self) -> int:
        """In samples, also under a batch sampler: Lightning predicts in as many batches as they fill."""
        if given := self._passes.given:
            own = given.sampler if given.batch_size else getattr(given.sampler, "sampler", None)
            if given.batch_size or isinstance(own, Sized):
                return len(own) if given.knows_ranks else -(-len(own) // self.num_replicas)  # type: ignore[arg-type]
        return sum(1 for _ in self._passes.indices())

    def __getattr__(self, name: str) -> Any:
        if name in ("rank", "num_replicas"):
            return self._passes.place()[name != "rank"]
        return getattr(self.__dict__.get("given"), name)


class CollateGuard:
    """Stands in for `collate_fn`, since a plain `DataLoader` made from a loader's parts would drop its steps."""

    def __init__(self, given: Any) -> None:
        self.given = given

    def __call__(self, samples: list[Any]) -> NoReturn:
        raise ConfigError(
            "A stoker.Loader was rebuilt as a plain DataLoader, which would leave out its steps. Iterate the Loader "
            "itself: it shares batches among the ranks, and moves them with device=."
        )
