"""Running a backbone over the batches that are missing. Lightning gives it its ranks, device and precision."""

import logging
import time
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

import torch

import stoker

from ..backbone import Backbone
from ..precision import ChannelsLast
from .parts import Parts

log = logging.getLogger(__name__)

_FRAMES_AT_ONCE = 32
_REPORT_EVERY_S = 10
_SETTINGS = "num_workers", "mode", "start_method", "on_error", "max_bad_fraction", "timeout"


class Extractor(ChannelsLast):
    def __init__(self, backbone: Backbone, maps: bool, data: stoker.DataModule, splits: Sequence[Parts]) -> None:
        super().__init__()
        self.backbone, self._maps, self._data, self._splits = backbone, maps, data, splits

    def predict_dataloader(self) -> Iterator[tuple[int, dict[str, Any]]]:
        # Listed by one rank, or a slower one would miss those that the others have done by then.
        missing = self.trainer.strategy.broadcast([parts.missing() for parts in self._splits if self.global_rank == 0])
        return (
            (number, batch)
            for number, batches in enumerate(missing)
            for batch in self._read(self._splits[number], batches)
        )

    def _read(self, parts: Parts, missing: list[range]) -> Iterator[dict[str, Any]]:
        data, total, left = self._data, len(parts.source), sum(map(len, missing))
        log.info("%s: %d of %d samples are done.", parts.split, total - left, total)
        if not (own := missing[self.global_rank :: self.trainer.world_size]):
            return
        options = {name: getattr(data.settings, name) for name in _SETTINGS}
        options |= {"seed": data.seed, "device": self.device, "rank": 0, "world_size": 1}
        began = reported = time.monotonic()
        with stoker.Loader(parts.source, data.pipeline("val"), batch_sampler=own, **options) as loader:
            for count, batch in enumerate(loader, 1):
                yield batch
                if (now := time.monotonic()) - reported > _REPORT_EVERY_S or count == len(own):
                    reported, rest = now, 1 - count / len(own)
                    wait = timedelta(seconds=round((now - began) / count * len(own) * rest))
                    log.info("%s: %d of %d samples are done, %s to go.", parts.split, total - left * rest, total, wait)
            for skips in loader.skips.by_split.values():
                data.skips.add(parts.split, total, skips.values(), warn=False)

    def predict_step(self, batch: Any, batch_idx: int) -> int:
        number, batch = batch
        if "video" in batch:  # one video: [1,3,T,H,W], or [1,clips,3,T,H,W]
            pictures = batch["video"].transpose(-4, -3).flatten(0, -4)
            names = (name for name in ("index", "label") if name in batch)
            columns = {name: batch[name].repeat_interleave(len(pictures), 0) for name in names}
            columns["frames"] = batch["frames"].flatten() if "frames" in batch else torch.arange(len(pictures))
            columns["features"] = torch.cat([self(frames) for frames in pictures.split(_FRAMES_AT_ONCE)])
        else:
            columns = {"index": batch["index"], "features": self(batch["image"])}
        self._splits[number].save({name: rows.cpu() for name, rows in columns.items()})
        return batch_idx  # Lightning warns of None

    def forward(self, pictures: torch.Tensor) -> torch.Tensor:
        pictures = pictures.to(self.dtype)
        features: torch.Tensor = self.backbone.maps(pictures)[-1] if self._maps else self.backbone(pictures)
        return features.float()
