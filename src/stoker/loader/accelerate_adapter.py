"""A `Loader` under Accelerate's `prepare`, which makes a plain `DataLoader` of a loader's attributes.

Accelerate is given parts that are made for it: a batch sampler that yields Stoker's keys, and a data set that turns
keys into a finished batch. It deals out the batches and torch's workers make them, with the same fusing, steps and
draws as Stoker's own workers.
"""

import functools
import operator
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import cv2
from torch.utils.data import DataLoader, get_worker_info

from stoker.base import ranks
from stoker.base.errors import ConfigError
from stoker.engine import forks
from stoker.engine.fetch import Fetcher
from stoker.engine.sampler import Job
from stoker.engine.threads import one_torch_thread
from stoker.loader.epochs import Epochs

PARTS = ("dataset", "batch_sampler", "collate_fn", "worker_init_fn")


class SampleKey(NamedTuple):
    epoch: int
    position: int
    repeat: int


def parts_of(loader: DataLoader[Any], epochs: Epochs) -> dict[str, Any]:
    """What Accelerate gets for each of `PARTS`. Every rank must ask."""
    is_divided = epochs.knows_its_share and not epochs.shard and ranks.position()[1] > 1
    if is_divided or epochs.engine.fetcher.skips_bad_samples:
        raise ConfigError(
            "Accelerate's prepare deals out whole batches itself, so it takes no Loader with shard=False, rank, a "
            "distributed sampler or on_error='skip'. Leave that out, or iterate the Loader itself, with shard=True."
        )
    whole = epochs.for_rank(0, 1)
    fetcher = replace(whole.engine.fetcher, seed=whole.seed.value)
    cv2.setNumThreads(0)  # its threads would not survive a fork
    dataset, batches = FetchingDataset(loader.dataset, fetcher), KeyBatches(whole, loader.batch_sampler)
    parts = dataset, batches, operator.itemgetter(0), functools.partial(_start_worker, fetcher)
    return dict(zip(PARTS, parts, strict=True))


class KeyBatches:
    """The batches of all ranks."""

    def __init__(self, epochs: Epochs, original: Any) -> None:
        self._epochs, self._follows = epochs, True
        self.batch_size = getattr(original, "batch_size", None) if original is not None else 1
        self.drop_last = getattr(original, "drop_last", False)
        self.sampler = self
        self.generator = getattr(getattr(original, "sampler", None), "generator", None)  # Accelerate shares rank 0's

    def set_epoch(self, epoch: int) -> None:
        """Accelerate tells its own count before each pass, and does not count one that was broken off.

        So after a pass, only a second call means that the user chose an epoch.
        """
        if self._follows:
            self._epochs.follow(epoch)
        self._follows = True

    def __len__(self) -> int:
        return self._epochs.length()

    def __iter__(self) -> Iterator[list[SampleKey]]:
        self._follows = False
        for job in self._epochs.jobs(*self._epochs.begin()):
            if job.indices:
                yield [SampleKey(job.epoch, *row) for row in job.rows()]


class FetchingDataset:
    """The user's data set in all but `__getitems__`, which gives a list with one whole batch."""

    def __init__(self, dataset: Any, fetcher: Fetcher) -> None:
        vars(self).update(_dataset=dataset, _fetcher=fetcher)

    def __getitems__(self, keys: list[SampleKey]) -> list[Any]:
        epochs, indices, repeats = zip(*keys, strict=True)
        with one_torch_thread():
            return [self._fetcher(Job.of(epochs[0], indices, repeats), finish=True).batch]

    def __getitem__(self, index: Any) -> Any:
        return self._dataset[index]

    def __len__(self) -> int:
        return len(self._dataset)

    def __getattr__(self, name: str) -> Any:
        return getattr(None if name.startswith("__") else self._dataset, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._dataset, name, value)


def _start_worker(fetcher: Fetcher, number: int) -> None:
    info = get_worker_info()
    assert info
    forks.part_from_parent()
    fetcher.start_worker(number, info.num_workers, info.seed - number)  # torch draws that anew for each pass
