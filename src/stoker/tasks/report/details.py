"""A run's best model on its validation samples: the score of each class, and the worst mistakes as pictures."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch

from stoker.app.trained import Trained
from stoker.base.errors import ConfigError
from stoker.engine.sampler import Job
from stoker.lightning import checkpoints
from stoker.lightning.model import each_row
from stoker.tasks.report.pictures import pictures


class Mistake(NamedTuple):
    name: str
    caption: str
    pictures: list[str]


class ClassScore(NamedTuple):
    name: Any
    number: int
    right: int
    size: int
    predicted: int

    @property
    def f1(self) -> float:
        return 2 * self.right / (self.size + self.predicted)


@dataclass
class Details:
    split: str
    size: int
    classes: Sequence[Any]
    checkpoint: str = ""
    counted: int = 0
    confusion: Counter[tuple[int, int]] = field(default_factory=Counter)
    """By true and predicted class."""
    true: Counter[int] = field(default_factory=Counter)
    predicted: Counter[int] = field(default_factory=Counter)
    right: Counter[int] = field(default_factory=Counter)
    """These three are by class. Tags and objects count only here."""
    values: dict[str, list[tuple[float, float, str]]] = field(default_factory=lambda: defaultdict(list))
    """For each quantity, every sample's true and predicted value, and its name."""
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

    def count_matches(self, right: Sequence[int], missed: Sequence[int], false: Sequence[int]) -> None:
        self.true.update([*right, *missed])
        self.predicted.update([*right, *false])
        self.right.update(right)

    def _count_labels(self, true: set[int], predicted: set[int]) -> str:
        self.count_matches(list(true & predicted), list(true - predicted), list(predicted - true))
        parts = [("missed", true - predicted), ("wrongly", predicted - true), ("rightly", true & predicted)]
        return "; ".join(
            f"{how} {', '.join(str(self.classes[one]) for one in sorted(own))}" for how, own in parts if own
        )

    def scores(self) -> list[ClassScore]:
        return [
            ClassScore(own, n, self.right[n], self.true[n], self.predicted[n]) for n, own in enumerate(self.classes)
        ]


def examine(trained: Trained, most_mistakes: int, most_samples: int) -> Details:
    """Run the model over evenly spaced samples of its validation split."""
    data = trained.data
    assert trained.checkpoint is not None
    data.load_state_dict(checkpoints.read(trained.checkpoint)["stoker"])
    if (split := next(filter(data.can_score, ("val", "test")), None)) is None:
        raise ConfigError("Its data has no split with labels to score.")
    data.check_untrained(split)
    fetcher = data.fetcher(split)
    details, width = Details(split, len(fetcher.source), trained.classes, trained.checkpoint.name), data.batch_size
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
            if "matches" in row:
                details.count_matches(**row["matches"])
            for name, (true, said) in row.get("values", {}).items():
                details.values[name].append((float(true), float(said), fetcher.source.name(index)))
            if (badness := float(row.get("badness", 0))) > 0:
                worst = heapq.nlargest(most_mistakes, [*worst, (badness, -index, row)], key=lambda entry: entry[:2])
    for _, negated, row in worst:
        drawn = pictures(trained, fetcher, -negated, row.get("found", {}))
        details.mistakes.append(Mistake(fetcher.source.name(-negated), str(row.get("caption", "")), drawn))
    return details
