"""An LSTM for sequences of frames: classes or values, from the last step or from every step."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import h5py
import torch
from pydantic import PositiveInt
from torch import nn
from torchmetrics.functional.classification import binary_auroc

import stoker

from .checks import require_labels
from .options import ClassBalance, Config, Dropout, class_weights
from .precision import StackedLSTM, refuse_rounded

_MOST_CLASSES_IN_CONFUSION = 1000
_MOST_CHARTS = 12


class LSTM(stoker.Model):
    """An LSTM for sequences. It scores `accuracy` and `auc` for classes, and `mse` and `mae` for values.

    Args:
        info: The data's facts, such as its `target` and `frame_shape`.
        steps: Learn from and score each sequence's `last` frame, or `every` frame.
        hidden_size: Of the LSTM.
        layers: Of the LSTM.
        dropout: The probability, in training.
        class_balance: P weighs each class by its frequency to the power -P; `complement`, by 1 minus its frequency.
        optimizer: Its `_target_` and arguments.
        scheduler: Its `_target_` and arguments.
        allow_unseen_labels: Count a label that training never saw as wrong, rather than stop.
    """

    targets = ("classes", "values")

    def __init__(
        self,
        info: stoker.Info,
        steps: Literal["last", "every"] = "last",
        hidden_size: PositiveInt = 64,
        layers: PositiveInt = 1,
        dropout: Dropout = 0.1,
        class_balance: ClassBalance = 0,
        optimizer: Config = None,
        scheduler: Config = None,
        allow_unseen_labels: bool = False,
    ) -> None:
        super().__init__(info, optimizer, scheduler)
        self.steps = steps
        self.head: _Classes | _Values
        if info.target == "classes":
            frequencies = info.class_frequencies if steps == "last" else info.frame_class_frequencies
            self.head = _Classes(hidden_size, info, class_weights(frequencies, class_balance), allow_unseen_labels)
            self.monitor, self.monitor_mode = "val/accuracy", "max"
        elif class_balance:
            raise stoker.ConfigError("model.class_balance weighs classes, and dataset.target=values has none.")
        else:
            self.head = _Values(hidden_size, info)
            self.monitor, self.monitor_mode = "val/mse", "min"
        self.lstm = StackedLSTM(math.prod(info.frame_shape), hidden_size, layers, dropout)
        self.dropout = nn.Dropout(dropout)

    def forward(self, data: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        """Logits [N,L,classes] or values [N,L], for the N steps that `scored(mask)` marks, row by row."""
        # With the real frames moved to the front, padding comes after every output that is read.
        # Packing would do the same, but loses the fused CPU kernel.
        order = (~mask).to(torch.uint8).argsort(dim=1, stable=True)[:, : int(mask.sum(1).max())]
        rows = torch.arange(len(mask), device=mask.device)[:, None]
        real = mask[rows, order]
        frames = data[rows, order].reshape(*order.shape, -1).to(self.dtype).masked_fill_(~real[..., None], 0)
        states, _ = self.lstm(frames)
        outputs: torch.Tensor = self.head(self.dropout(states[self.scored(real)]))
        return outputs

    def scored(self, mask: torch.Tensor) -> torch.Tensor:
        """The steps [B,T] that have an output."""
        return mask if self.steps == "every" else mask & (mask.cumsum(1) == mask.sum(1, keepdim=True))

    def loss(self, batch: dict[str, Any]) -> torch.Tensor:
        return self.head.loss(self._outputs(batch), self._labels(batch))

    def evaluate(self, batch: dict[str, Any]) -> stoker.Rows:
        require_labels("labels" in batch)
        return self._by_sequence(batch)

    def score(self, rows: stoker.Rows) -> Mapping[str, float | torch.Tensor]:
        return self.head.score(torch.cat(rows["outputs"]), torch.cat(rows["labels"]))

    def predict(self, batch: dict[str, Any]) -> stoker.Rows:
        return {**self._by_sequence(batch), "end": batch["first_row"] + batch["length"]}

    def answer(self, row: Mapping[str, Any]) -> Mapping[str, Any]:
        return self.head.predictions(row["outputs"])

    def review(self, batch: dict[str, Any]) -> stoker.Rows:
        rows, reviews = self._by_sequence(batch), []
        for outputs, labels in zip(rows["outputs"], rows["labels"], strict=True):
            said = self.head.predictions(outputs)["predictions"]
            caption = f"ends as {labels[-1].tolist()}, taken for {said[-1].tolist()}"
            reviews.append({**self.head.review(outputs, labels), "caption": caption})
        return {key: [review[key] for review in reviews] for key in reviews[0]}

    def write_predictions(self, rows: stoker.Rows, source: stoker.Source, folder: Path) -> Path:
        counts = torch.tensor([len(outputs) for outputs in rows["outputs"]])
        labels, owner = torch.cat(rows["labels"]) if "labels" in rows else None, torch.repeat_interleave(counts)
        fields = {
            "index": rows["index"][owner],
            "row": (rows["end"] - counts.cumsum(0))[owner] + torch.arange(len(owner)),
            **({} if labels is None else {"labels": labels}),
            **self.head.predictions(torch.cat(rows["outputs"]), labels),
        }
        names = [source.name(index) for index in rows["index"].tolist()]
        path = folder / "predictions.h5"
        with stoker.replacing(path) as temporary, h5py.File(temporary, "w", locking=False) as file:
            file.create_dataset("id", data=[names[place] for place in owner.tolist()], dtype=h5py.string_dtype())
            for name, values in fields.items():
                file[name] = values.numpy()
        return path

    def _by_sequence(self, batch: dict[str, Any]) -> stoker.Rows:
        """Each sequence's `outputs`, and its `labels` where the batch has them."""
        steps = {"outputs": self._outputs(batch)} | ({"labels": self._labels(batch)} if "labels" in batch else {})
        counts = self.scored(batch["mask"]).sum(1).tolist()
        return {name: values.detach().cpu().split(counts) for name, values in steps.items()}

    def _outputs(self, batch: dict[str, Any]) -> torch.Tensor:
        if "mask" not in batch:
            raise stoker.ConfigError("The LSTM needs the batch's mask. Put the pad step back into dataset.transforms.")
        outputs: torch.Tensor = self(batch["data"], batch["mask"])
        return outputs

    def _labels(self, batch: dict[str, Any]) -> torch.Tensor:
        """[N,L] as the file stores them, whatever a step has added."""
        labels: torch.Tensor = batch["labels"]
        refuse_rounded(labels, self, "labels")
        if "label_shift" in batch:
            labels = labels - batch["label_shift"][:, None, None]
        return labels[self.scored(batch["mask"])]


class _Classes(nn.Module):
    """One classifier for each label column. Class k is the label `info.classes[k]`."""

    def __init__(self, inputs: int, info: stoker.Info, weights: torch.Tensor, allow_unseen: bool) -> None:
        super().__init__()
        self._allow_unseen = allow_unseen
        self.linear = nn.Linear(inputs, info.label_size * len(info.classes))
        self.classes = nn.Buffer(torch.tensor(info.classes), persistent=False)
        self.weights = nn.Buffer(weights, persistent=False)

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.linear(states).float()
        return logits.view(len(states), -1, len(self.classes))

    def numbers(self, labels: torch.Tensor) -> torch.Tensor:
        """Each label's class, or -1 for a label that training never saw."""
        classes, whole = self.classes.to(labels.device), labels.round().long()
        places = torch.searchsorted(classes, whole).clamp(max=len(classes) - 1)
        return torch.where(classes[places] == whole, places, -1)

    def loss(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        numbers, weights = self.numbers(labels).flatten(), self.weights.to(logits)
        total = nn.functional.cross_entropy(logits.flatten(0, 1), numbers, weights, ignore_index=-1, reduction="sum")
        return total / (weights[numbers] * (numbers >= 0)).sum().clamp(min=1e-12)

    def score(self, logits: torch.Tensor, labels: torch.Tensor) -> dict[str, torch.Tensor]:
        numbers = self.numbers(labels)
        if not self._allow_unseen and (unseen := labels[numbers < 0].round().long().unique().tolist()):
            raise stoker.ConfigError(
                f"The labels {unseen[:10]} do not occur in training, so the files may number their classes "
                "differently. To count them as wrong, with no loss, set model.allow_unseen_labels=true."
            )
        scores = {"loss": self.loss(logits, labels), "accuracy": (logits.argmax(-1) == numbers).double().mean()}
        areas = [
            binary_auroc(probabilities[:, number], truth == number)
            for probabilities, truth in zip(logits.double().softmax(-1).unbind(1), numbers.unbind(1), strict=True)
            for number in truth.unique().tolist()
            if number >= 0 and (truth != number).any()
        ]
        return {**scores, "auc": torch.stack(areas).mean()} if areas else scores

    def review(self, logits: torch.Tensor, labels: torch.Tensor) -> dict[str, torch.Tensor]:
        truth, prediction, confidence = self.numbers(labels), logits.argmax(-1), logits.softmax(-1).amax(-1)
        return {"truth": truth, "prediction": prediction, "badness": (confidence * (prediction != truth)).mean()}

    def predictions(self, logits: torch.Tensor, labels: torch.Tensor | None = None) -> dict[str, torch.Tensor]:
        classes, chosen = self.classes.cpu(), logits.argmax(-1)
        fields = {"predictions": classes[chosen], "probabilities": logits.softmax(-1), "classes": classes}
        if labels is not None and (count := len(classes)) <= _MOST_CLASSES_IN_CONFUSION:
            numbers = self.numbers(labels)
            pairs = (numbers * count + chosen)[numbers >= 0]
            fields["confusion"] = pairs.bincount(minlength=count**2).view(count, count)
        return fields


class _Values(nn.Module):
    """Regression in units of the training labels' spread, so that one learning rate suits any scale."""

    def __init__(self, inputs: int, info: stoker.Info) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs, info.label_size)
        mean, std = torch.tensor(info.label_mean), torch.tensor(info.label_std)
        self.mean = nn.Buffer(mean)
        self.std = nn.Buffer(torch.where(std > 1e-7 * mean.abs(), std, 1))

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        values: torch.Tensor = self.linear(states).float() * self.std + self.mean
        return values

    def loss(self, values: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return ((values - labels) / self.std.to(values.device)).square().mean().float()

    def score(self, values: torch.Tensor, labels: torch.Tensor) -> dict[str, torch.Tensor]:
        errors = values.double() - labels.double()
        return {"loss": self.loss(values, labels), "mse": errors.square().mean(), "mae": errors.abs().mean()}

    def review(self, values: torch.Tensor, labels: torch.Tensor) -> dict[str, Any]:
        last = torch.stack([labels[-1], values[-1]], 1)[:_MOST_CHARTS].tolist()
        charted = {f"label {column} of the last frame": pair for column, pair in enumerate(last)}
        return {"values": charted, "badness": self.loss(values, labels)}

    def predictions(self, values: torch.Tensor, labels: torch.Tensor | None = None) -> dict[str, torch.Tensor]:
        return {"predictions": values}
