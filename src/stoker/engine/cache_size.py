"""What a split will add to the cache."""

import logging
import math

from stoker.engine.fetch import Fetcher
from stoker.engine.sampler import Job
from stoker.media import Raster
from stoker.pipeline.pipeline import Pipeline
from stoker.storage import Cache

log = logging.getLogger(__name__)

_AS_PROXIES = "With videos as proxies, whose pixels are close to the originals' but not the same"


def announce(cache: Cache, fetcher: Fetcher, job: Job) -> None:
    """Log the expected size of a split's decoded media, judged by the samples of `job`."""
    if not log.isEnabledFor(logging.INFO):
        return
    if mean := sum(_cached_bytes(fetcher, job.epoch, index) for index in job.indices) / len(job.indices):
        gigabytes = mean * len(fetcher.source) / 1e9
        log.info(
            "%s, the %s split takes about %.3g GB in %s (cache.max_gb=%g)%s. task=cache shows and clears it.",
            _AS_PROXIES if cache.keeps_proxies else "Decoded",
            fetcher.split,
            gigabytes,
            cache.root,
            cache.max_gb,
            "; the rest is made again each time" if gigabytes > cache.max_gb else "",
        )


def _cached_bytes(fetcher: Fetcher, epoch: int, index: int) -> int:
    """Follow the steps while the media are unread: a leading resize changes what is kept."""
    sample, size = fetcher.read(index), 0
    sample["index"] = index
    for step in [None, *fetcher.pipeline.stages["sample"]]:
        if step and step.transform.uses_global_rng:  # it reads the pixels, and needs the generators to itself
            break
        if step:
            sample = Pipeline([step]).run("sample", sample, fetcher.seed, epoch, index)
        files = [raster.file for _, _, raster in sample.find(Raster) if raster.file]
        if not files:
            break
        size = sum(getattr(file, "cached_bytes", None) or math.prod(file.shape) for file in files)
    return size
