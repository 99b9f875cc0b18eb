"""What a classifier learns, scores and predicts for each `dataset.target`.

All methods take outputs as float32 [B, views, outputs], where the views may be several clips of one video.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torchmetrics.functional import mean_absolute_error, mean_squared_error
from torchmetrics.functional.classification import binary_average_precision

import stoker

Scores = Mapping[str, float | torch.Tensor]

_DIGITS = 6


@dataclass
class Classes:
    """One class for each sample, from logits. The other objectives follow its methods.

    Args:
        info: The data's facts.
        smoothing: The share of each label that is spread over the other answers in training.
        prefix: What the names of the accuracies start with.
    """

    info: stoker.Info
    smoothing: float = 0
    prefix: str = ""

    @property
    def names(self) -> list[str]:
        """What the outputs stand for."""
        return list(self.info.classes)

    @property
    def monitor(self) -> tuple[str, Any]:
        return f"val/{self.prefix}top1", "max"

    def outputs(self, head: torch.Tensor) -> torch.Tensor:
        """What the model gives for the results [..., outputs] of its last layer."""
        return head

    def loss(self, outputs: torch.Tensor, label: torch.Tensor) -> torch.Tensor:
        label = label.repeat_interleave(outputs.shape[1], 0)  # MixUp makes it a distribution
        return nn.functional.cross_entropy(outputs.flatten(0, 1), label, label_smoothing=self.smoothing)

    def evaluate(self, outputs: torch.Tensor, label: torch.Tensor) -> stoker.Rows:
        """Each sample's loss and accuracies as means over its views, and `video_top1` of several views together."""
        hits = outputs.topk(min(5, outputs.shape[-1])).indices == label[:, None, None]
        losses = nn.functional.cross_entropy(outputs.mT, label[:, None].expand(outputs.shape[:2]), reduction="none")
        rows = {"loss": losses.mean(1), f"{self.prefix}top1": hits[..., 0].float().mean(1)}
        rows[f"{self.prefix}top5"] = hits.any(-1).float().mean(1)
        return rows | ({"video_top1": self.predict(outputs)["prediction"] == label} if outputs.shape[1] > 1 else {})

    def score(self, rows: stoker.Rows) -> Scores:
        return {name: column.double().mean() for name, column in rows.items() if name != "index"}

    def predict(self, outputs: torch.Tensor) -> dict[str, torch.Tensor]:
        probability, prediction = outputs.softmax(-1).mean(1).max(-1)
        return {"prediction": prediction, "probability": probability}

    def answer(self, row: Mapping[str, Any]) -> Mapping[str, Any]:
        number = int(row["prediction"])
        return {"class": self.info.classes[number], "number": number, "confidence": float(row["probability"])}

    def review(self, outputs: torch.Tensor, label: torch.Tensor) -> stoker.Rows:
        (prediction, probability), names = self.predict(outputs).values(), self.names
        each = zip(label.tolist(), prediction.tolist(), probability.tolist(), strict=True)
        captions = [f"{names[true]}, taken for {names[said]} ({share:.0%})" for true, said, share in each]
        badness = probability * (label != prediction)
        return {"truth": label, "prediction": prediction, "badness": badness, "caption": captions}

    def header(self, usual: tuple[str, ...]) -> tuple[str, ...]:
        """The titles of `cells`. The `usual` ones are the model's for classes."""
        return usual

    def text(self, label: Any) -> object:
        """A sample's label, as its cell in the table of predictions."""
        return self.info.classes[label]

    def cells(self, rows: stoker.Rows) -> Iterator[tuple[object, ...]]:
        """Each sample's prediction, for that table."""
        for number, probability in zip(rows["prediction"].tolist(), rows["probability"].tolist(), strict=True):
            yield self.text(number), round(probability, _DIGITS)


class Tags(Classes):
    """Any number of classes for each sample, from a logit for each. A tag is predicted from a probability of 0.5."""

    monitor = "val/map", "max"

    def loss(self, outputs: torch.Tensor, label: torch.Tensor) -> torch.Tensor:
        label = label.float() * (1 - self.smoothing) + self.smoothing / 2
        return nn.functional.binary_cross_entropy_with_logits(outputs, label[:, None].expand_as(outputs))

    def evaluate(self, outputs: torch.Tensor, label: torch.Tensor) -> stoker.Rows:
        return {"outputs": outputs, "label": label > 0}

    def score(self, rows: stoker.Rows) -> Scores:
        """`map` is the mean over the tags that the split has."""
        outputs, truth = rows["outputs"], rows["label"]
        pairs = zip(outputs.double().sigmoid().mean(1).T, truth.long().T, strict=True)  # floats would tie near 1
        if not (precisions := [binary_average_precision(said, true) for said, true in pairs if true.any()]):
            raise stoker.ConfigError("No sample of this split has a tag, so it cannot be scored. Give it more samples.")
        return {"loss": Tags(self.info).loss(outputs, truth), "map": torch.stack(precisions).mean()}

    def predict(self, outputs: torch.Tensor) -> dict[str, torch.Tensor]:
        return {"probability": outputs.sigmoid().mean(1)}

    def answer(self, row: Mapping[str, Any]) -> Mapping[str, Any]:
        shares = dict(zip(self.names, row["probability"].tolist(), strict=True))
        return {"tags": [name for name, share in shares.items() if share >= 0.5], "probabilities": shares}

    def review(self, outputs: torch.Tensor, label: torch.Tensor) -> stoker.Rows:
        truth, prediction = label > 0, (probability := self.predict(outputs)["probability"]) >= 0.5
        badness = ((probability - label).abs() * (truth != prediction)).sum(1)
        return {"truth": truth, "prediction": prediction, "badness": badness}

    def header(self, usual: tuple[str, ...]) -> tuple[str, ...]:
        return "tags", *self.names

    def text(self, label: Any) -> object:
        return "|".join(name for name, share in zip(self.names, label, strict=True) if share >= 0.5)

    def cells(self, rows: stoker.Rows) -> Iterator[tuple[object, ...]]:
        for shares in map(torch.Tensor.tolist, rows["probability"]):
            yield self.text(shares), *(round(share, _DIGITS) for share in shares)


class Values(Classes):
    """Regression. The network works in units of the training labels' spread, so one learning rate suits any scale."""

    monitor = "val/mae", "min"

    @property
    def names(self) -> list[str]:
        return list(self.info.label_names)

    def _spread(self, like: torch.Tensor) -> torch.Tensor:
        return like.new_tensor([std or 1 for std in self.info.label_std])  # no buffer, which bf16-true would round

    def outputs(self, head: torch.Tensor) -> torch.Tensor:
        return (head := head.float()) * self._spread(head) + head.new_tensor(self.info.label_mean)

    def loss(self, outputs: torch.Tensor, label: torch.Tensor) -> torch.Tensor:
        errors = (outputs - label.reshape(len(label), 1, -1)) / self._spread(outputs)
        return nn.functional.smooth_l1_loss(errors, torch.zeros_like(errors))

    def evaluate(self, outputs: torch.Tensor, label: torch.Tensor) -> stoker.Rows:
        return {"outputs": outputs, "label": label.reshape(len(label), -1)}

    def score(self, rows: stoker.Rows) -> Scores:
        """Several columns also have a `mae` each, since their units may differ."""
        said, true = rows["outputs"].double().mean(1), rows["label"].double()
        each = {f"mae_{name}": mean_absolute_error(said[:, n], true[:, n]) for n, name in enumerate(self.names)}
        scores = {"loss": self.loss(rows["outputs"], true), "mae": mean_absolute_error(said, true)}
        return scores | {"mse": mean_squared_error(said, true)} | (each if len(each) > 1 else {})

    def predict(self, outputs: torch.Tensor) -> dict[str, torch.Tensor]:
        return {"prediction": outputs.mean(1)}

    def answer(self, row: Mapping[str, Any]) -> Mapping[str, Any]:
        values = dict(zip(self.names, row["prediction"].tolist(), strict=True))
        return {"values": values} if len(values) > 1 else {"value": float(row["prediction"])}

    def review(self, outputs: torch.Tensor, label: torch.Tensor) -> stoker.Rows:
        said, true = outputs.mean(1), label.reshape(len(label), -1)
        each = [dict(zip(self.names, own, strict=True)) for own in torch.stack([true, said], -1).tolist()]
        lines = ([f"{name}: {own:.6g}, taken for {other:.6g}" for name, (own, other) in row.items()] for row in each)
        badness = ((said - true) / self._spread(said)).abs().mean(1)
        return {"badness": badness, "caption": list(map("\n".join, lines)), "values": each}

    def header(self, usual: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(self.names) if len(self.names) > 1 else ("prediction",)

    def text(self, label: Any) -> object:
        values = [float(f"{value:.7g}") for value in (label if isinstance(label, list) else [label])]
        return values if len(values) > 1 else values[0]

    def cells(self, rows: stoker.Rows) -> Iterator[tuple[object, ...]]:
        return (tuple(map(self.text, values)) for values in rows["prediction"].tolist())


OBJECTIVES = {"classes": Classes, "tags": Tags, "values": Values}
