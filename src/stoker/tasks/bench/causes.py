"""The causes of a slow loader that show in its profile, its settings and its files, each with a remedy."""

import itertools
from collections.abc import Iterator, Sequence

from stoker.lightning.datamodule import DataModule
from stoker.tasks.bench.profile import Part

_LARGE_SHARE = 0.3
_BATCHES_LOOKED_AT = 1000


def causes(data: DataModule, split: str, parts: Sequence[Part], cpus: int) -> list[str]:
    return [*data.source(split).advice(), *_in_profile(data, parts), *_in_settings(data, split, cpus)]


def _in_profile(data: DataModule, parts: Sequence[Part]) -> Iterator[str]:
    for part in parts:
        if part.share < _LARGE_SHARE:
            continue
        share = f"{part.share:.0%} of the time"
        if part.name == "index":
            yield f"Indexing videos takes {share}. It is done once for each and kept, so later epochs will be faster."
        elif part.name == "decode" and not data.cache.keeps_media:
            yield (
                f"Decoding takes {share}. dataset.cache=true keeps decoded media on disk, up to cache.max_gb, "
                "and dataset.cache=proxy keeps small copies of videos."
            )
        elif part.kind == "sample":
            yield f"The step {part.name} takes {share}, and runs for each sample; try it as a batch or device step." + (
                " The first step that needs pixels also pays for the fused geometry, so put it after the crops."
                if any(other.name == "decode" for other in parts)
                else ""
            )
        if (part.kind == "source" or part.name == "decode") and part.cpu_ms < part.ms / 3:
            yield (
                f"In {part.name}, a worker computes for only {part.cpu_ms / part.ms:.0%} of its time, so the storage "
                "is slow or the machine is busy. Copy the data to a local disk, or use more workers than cores."
            )


def _in_settings(data: DataModule, split: str, cpus: int) -> Iterator[str]:
    settings = data.settings
    if settings.num_workers == 0:
        yield "loader.num_workers=0 fetches nothing ahead, so the model waits for each batch. Use auto."
    elif settings.mode == "threads" and settings.num_workers != 1:
        yield "loader.mode=threads makes the workers share the GIL with each other and with the model. Use auto."
    if settings.num_workers != "auto" and settings.num_workers > 2 * cpus:
        yield f"loader.num_workers={settings.num_workers} is far more than the {cpus} CPU(s) of a rank. Use auto."
    if split == "train" and settings.order != "by_length" and (lengths := data.source(split).lengths()) is not None:
        batches = [
            lengths[list(job.indices)] for job in itertools.islice(data.sampler(split).jobs(0), _BATCHES_LOOKED_AT)
        ]
        padded, used = sum(int(batch.max()) * len(batch) for batch in batches), sum(int(b.sum()) for b in batches)
        if padded and (waste := 1 - used / padded) >= _LARGE_SHARE:
            yield (
                f"Padded to its longest sample, {waste:.0%} of a batch is padding. "
                "loader.order=by_length puts similar lengths together; it changes which samples share a batch."
            )
