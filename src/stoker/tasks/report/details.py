"""A run's best model on its validation samples: the score of each class, and the worst mistakes as pictures."""

import base64
import heapq
import io
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import PIL.Image
import PIL.ImageOps
import torch

from stoker.app.trained import Trained
from stoker.base.errors import ConfigError
from stoker.engine.fetch import Fetcher
from stoker.engine.sampler import Job
from stoker.lightning import checkpoints
from stoker.lightning.model import each_row
from stoker.media import Boxes, Picture, Spatial, Video
from stoker.pipeline.sample import Sample
from stoker.tasks.preview.colors import Colors, as_array, as_bytes
from stoker.tasks.preview.media import draw_media
from stoker.tasks.preview.sheet import Sheet, plain_style
from stoker.tasks.preview.tracing import trace

_MOST_FRAMES, _FRAME_MS, _CLIP_SIZE = 32, 70, (200, 200)


class Mistake(NamedTuple):
    name: str
    caption: str
    picture: str
    """As a data URL. Empty if the sample has nothing to draw."""


class ClassScore(NamedTuple):
    name: Any
    size: int
    recall: float | None
    precision: float | None


@dataclass
class Details:
    split: str
    size: int
    classes: Sequence[Any]
    counted: int = 0
    confusion: Counter[tuple[int, int]] = field(default_factory=Counter)
    """By true and predicted class."""
    true: Counter[int] = field(default_factory=Counter)
    predicted: Counter[int] = field(default_factory=Counter)
    right: Counter[int] = field(default_factory=Counter)
    """These three are by class. Samples with several labels count only here."""
    mistakes: list[Mistake] = field(default_factory=list)

    def count(self, truth: torch.Tensor, prediction: torch.Tensor) -> str:
        """Add one sample. If it has several labels, return what is wrong with them."""
        if not (width := len(self.classes)):
            return ""
        both = truth, prediction
        has_several = truth.shape == (width,) and any(
            own.dtype == torch.bool or own.is_floating_point() for own in both
        )
        whole = (own.bool() if has_several else own.long() for own in both)
        if truth.shape != prediction.shape or not all(map(torch.equal, whole, both)):
            raise ConfigError(
                "The model's review must give truth and prediction in one shape: as class numbers, or for several "
                "labels as a boolean for each class. Scores and probabilities will not do."
            )
        if has_several:
            return self._count_labels(*(set(own.nonzero()[:, 0].tolist()) for own in both))
        known = (truth >= 0) & (truth < width) & (prediction >= 0) & (prediction < width)
        pairs, counts = (truth.long() * width + prediction.long())[known].unique(return_counts=True)
        for pair, count in zip(pairs.tolist(), counts.tolist(), strict=True):
            true, predicted = divmod(pair, width)
            self.confusion[true, predicted] += count
            self.true[true] += count
            self.predicted[predicted] += count
            self.right[true] += count * (true == predicted)
        return ""

    def _count_labels(self, true: set[int], predicted: set[int]) -> str:
        self.true.update(true)
        self.predicted.update(predicted)
        self.right.update(true & predicted)
        faults = [("missed", true - predicted), ("wrongly", predicted - true)]
        return "; ".join(
            f"{how} {', '.join(str(self.classes[one]) for one in sorted(own))}" for how, own in faults if own
        )

    def scores(self) -> list[ClassScore]:
        def share(number: int, totals: Counter[int]) -> float | None:
            return self.right[number] / totals[number] if totals[number] else None

        return [
            ClassScore(name, self.true[n], share(n, self.true), share(n, self.predicted))
            for n, name in enumerate(self.classes)
        ]

    def commonest_mistakes(self, count: int) -> list[tuple[Any, Any, int]]:
        wrong = [(pair, times) for pair, times in self.confusion.most_common() if pair[0] != pair[1]][:count]
        return [(self.classes[truth], self.classes[prediction], times) for (truth, prediction), times in wrong]


def examine(trained: Trained, most_mistakes: int, most_samples: int) -> Details:
    """Run the model over evenly spaced samples of its validation split."""
    data = trained.data
    assert trained.checkpoint is not None
    data.load_state_dict(checkpoints.read(trained.checkpoint)["stoker"])
    if (split := next(filter(data.can_score, ("val", "test")), None)) is None:
        raise ConfigError("Its data has no split with labels to score.")
    data.check_untrained(split)
    fetcher = data.fetcher(split)
    details, width = Details(split, len(fetcher.source), trained.classes), data.batch_size
    chosen = np.linspace(0, details.size - 1, min(details.size, most_samples)).round().astype(int).tolist()
    jobs = (Job(0, tuple(chosen[start : start + width])) for start in range(0, len(chosen), width))
    worst: list[tuple[float, int, dict[str, Any]]] = []
    for job, batch, *_ in data.deliver(split, jobs, trained.device):
        details.counted += len(job.indices)
        with trained.running(batch) as ready:
            rows = trained.model.review(ready) if job.indices else {}
        for index, row in zip(job.indices, each_row(rows), strict=False):
            if "truth" in row and "prediction" in row:
                wrong = details.count(torch.as_tensor(row["truth"]), torch.as_tensor(row["prediction"]))
                row.setdefault("caption", wrong)
            if (badness := float(row.get("badness", 0))) > 0:
                worst = heapq.nlargest(most_mistakes, [*worst, (badness, -index, row)], key=lambda entry: entry[:2])
    for _, negated, row in worst:
        drawn = _drawn(trained, fetcher, -negated, row.get("found", {}))
        details.mistakes.append(Mistake(fetcher.source.name(-negated), str(row.get("caption", "")), drawn))
    return details


def _drawn(trained: Trained, fetcher: Fetcher, index: int, found: Mapping[str, Any]) -> str:
    """The sample as the model saw it, or as it was read if boxes were `found`, which lie on that."""
    boxes = {key: value for key, value in found.items() if isinstance(value, Boxes)}
    snapshots = trace(fetcher, Job(0, (index,)), [0])[1][0]
    _, sample, colors = snapshots[0 if boxes else -1]
    spatial = [(key, value) for key, value in sample.raw_items() if isinstance(value, Spatial)]
    if not found and len(spatial) == 1 and isinstance(video := spatial[0][1], Video):
        return _clip(video, colors.get(spatial[0][0]))
    with plain_style():
        sheet = Sheet()
        with sheet.card() as panels:
            fetcher.source.preview(sample, trained.info, sheet.panel)
            if boxes:
                _, key, picture = sample.find(Picture)[0]
                named = [own for own in sample if f"{own}_names" in sample or own.endswith("_names")]
                views = [
                    {"truth": picture, **{own: sample.raw(own) for own in named}},
                    {"prediction": picture, **found},
                ]
                colors = dict.fromkeys(("truth", "prediction"), colors[key])
            else:
                views = [{**dict(sample.raw_items()), **found}]
            for view in views:
                draw_media(Sample(view), colors, trained.info, sheet.panel)
        if not panels:
            return ""
        sheet.figure.savefig(content := io.BytesIO(), format="jpeg", bbox_inches=sheet.area, pil_kwargs={"quality": 85})
    return _data_url("jpeg", content)


def _clip(video: Video, colors: Colors | None) -> str:
    """The first clip, in a loop. An animated WebP plays as any image shows, with no script."""
    pixels = as_array(video)
    clip = np.moveaxis(pixels.reshape(-1, *pixels.shape[-4:])[0], 0, -1)
    shown = as_bytes(clip[:: math.ceil(len(clip) / _MOST_FRAMES)], Colors() if clip.dtype == np.uint8 else colors)
    first, *rest = (PIL.ImageOps.contain(PIL.Image.fromarray(frame), _CLIP_SIZE) for frame in shown)
    first.save(content := io.BytesIO(), "WEBP", save_all=True, append_images=rest, duration=_FRAME_MS, quality=60)
    return _data_url("webp", content)


def _data_url(kind: str, content: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"
