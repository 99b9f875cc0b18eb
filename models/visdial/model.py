"""An encoder and a decoder, with their scores, their learning rate schedule and the challenge's ranks file."""

import json
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import nn
from torch.optim.lr_scheduler import LambdaLR

import stoker

from ..checks import require_labels
from ..options import Config, Dropout
from . import metrics
from .decoders import Discriminative, Generative
from .encoders import ImageEncoder, LateFusion, MemoryNetwork, TextEncoder


class DialogModel(stoker.Model):
    """Ranks the candidate answers of each round of a dialog. It uses image features if the data has any.

    Args:
        info: The data's facts, with its `vocabulary` and `feature_shape`.
        encoder: `late_fusion`, or the `memory` network.
        decoder: The data set's: `disc` scores each option, and `gen` is a language model.
        history: The data set's: `concat`, `previous` or `none`.
        attention: Attend over convolutional maps or regions.
        embedding_size: Of each word.
        hidden_size: Of the LSTMs.
        layers: Of the LSTMs.
        dropout: The probability, in training.
        optimizer: Its `_target_` and arguments.
        scheduler: Its `_target_` and arguments.
    """

    monitor = "val/mrr"
    monitor_mode = "max"

    def __init__(
        self,
        info: stoker.Info,
        encoder: Literal["late_fusion", "memory"] = "late_fusion",
        decoder: Literal["disc", "gen"] = "disc",
        history: Literal["concat", "previous", "none"] = "concat",
        attention: bool = False,
        embedding_size: PositiveInt = 32,
        hidden_size: PositiveInt = 64,
        layers: PositiveInt = 1,
        dropout: Dropout = 0.0,
        optimizer: Config = None,
        scheduler: Config = None,
    ) -> None:
        super().__init__(info, optimizer, scheduler)
        shape, has_history = info.feature_shape, history != "none"
        if attention and len(shape or ()) < 2:
            raise stoker.ConfigError(
                f"model.attention needs convolutional maps or region features; the data has "
                f"{'one vector for each image' if shape else 'no features'}. Name such a file with dataset.features=."
            )
        if encoder == "memory" and not has_history:
            raise stoker.ConfigError("model.encoder=memory needs a history. Set dataset.history=previous.")
        words = nn.Embedding(len(info.vocabulary), embedding_size, padding_idx=0)
        text = partial(TextEncoder, words, hidden_size, layers, dropout)
        image = ImageEncoder(shape[-1], hidden_size, attention, dropout) if shape else None
        self.encoder = (
            MemoryNetwork(text, image, hidden_size, dropout)
            if encoder == "memory"
            else LateFusion(text, has_history, image, hidden_size, dropout)
        )
        self.decoder = (Discriminative if decoder == "disc" else Generative)(words, hidden_size, layers, dropout)
        self._needs = {"ques_fwd"} | ({"hist"} if has_history else set()) | ({"img_feat"} if shape else set())
        self._needs |= {"options"} if decoder == "disc" else {"answer_in", "answer_out"}
        self._needs_to_rank = set() if decoder == "disc" else {"option_in", "option_out"}

    def forward(self, batch: dict[str, Any], rounds: torch.Tensor | None = None) -> torch.Tensor:
        """The options' scores [N,100] in the rounds that a mask [B,10] picks: by default, every real one."""
        _require(batch, self._needs | self._needs_to_rank)
        rounds = _real_rounds(batch) if rounds is None else rounds
        return self.decoder.scores(self.encoder(batch)[rounds], batch, rounds)

    def loss(self, batch: dict[str, Any]) -> torch.Tensor:
        _require(batch, self._needs)
        rounds = _real_rounds(batch)
        return self.decoder.loss(self.encoder(batch)[rounds], batch, rounds)

    def evaluate(self, batch: dict[str, Any]) -> stoker.Rows:
        require_labels("answer_ind" in batch)
        rounds = _real_rounds(batch)
        scores = self(batch, rounds)
        rows = {
            "ranks": _by_dialog(metrics.answer_ranks(scores, batch["answer_ind"][rounds]), rounds),
            "loss_terms": _by_dialog(self.decoder.loss_terms(scores, batch, rounds), rounds),
        }
        if "relevance" in batch:
            # A dialog without annotations has no relevant option, so its NDCG is NaN whichever round is read.
            dialogs = torch.arange(len(rounds), device=rounds.device)
            rows["ndcg"] = metrics.ndcg(_by_dialog(scores, rounds)[dialogs, batch["dense_round"]], batch["relevance"])
        return rows

    def score(self, rows: stoker.Rows) -> Mapping[str, torch.Tensor]:
        total, count = rows["loss_terms"].double().sum((0, 1))
        scores = {"loss": total / count.clamp(min=1), **metrics.rank_metrics(rows["ranks"][rows["ranks"] > 0])}
        if "ndcg" in rows and not rows["ndcg"].isnan().all():
            scores["ndcg"] = rows["ndcg"].double().nanmean()
        return scores

    def predict(self, batch: dict[str, Any]) -> stoker.Rows:
        rounds = _real_rounds(batch)
        if "answer_ind" not in batch:  # the test split has options in its last round only
            rounds &= rounds.cumsum(1) == batch["num_rounds"][:, None]
        ranks = metrics.option_ranks(self(batch, rounds)).to(torch.uint8)
        return {"image_id": batch["image_id"], "ranks": _by_dialog(ranks, rounds)}

    def review(self, batch: dict[str, Any]) -> stoker.Rows:
        rounds, vocabulary = _real_rounds(batch), self.info.vocabulary
        scores = _by_dialog(self(batch, rounds), rounds)
        ranks = _by_dialog(metrics.answer_ranks(scores[rounds], batch["answer_ind"][rounds]), rounds)
        options = batch["options"] if "options" in batch else batch["option_out"]

        def line(dialog: int, turn: int) -> str:
            best = options[dialog, turn, scores[dialog, turn].topk(3).indices].tolist()
            texts = (" ".join(vocabulary[token] for token in tokens if token) for tokens in best)
            return f"{turn + 1}. The true answer has rank {ranks[dialog, turn]:g}. First came: {' | '.join(texts)}"

        counts = rounds.sum(1)
        captions = [
            "\n".join(line(dialog, turn) for turn in range(count)) for dialog, count in enumerate(counts.tolist())
        ]
        return {"badness": ranks.sum(1) / counts - 1, "caption": captions}

    def write_predictions(self, rows: stoker.Rows, source: stoker.Source, folder: Path) -> Path:
        image_ids, ranks, path = rows["image_id"].tolist(), rows["ranks"].numpy(), folder / "ranks.json"
        entries = (
            json.dumps({"image_id": image_ids[dialog], "round_id": turn + 1, "ranks": ranks[dialog, turn].tolist()})
            for dialog, turn in rows["ranks"][..., 0].nonzero().tolist()
        )
        with stoker.replacing(path) as temporary:
            temporary.write_text("[\n" + ",\n".join(entries) + "\n]\n")
        return path


def decay_to_floor(optimizer: torch.optim.Optimizer, factor: PositiveFloat, floor: PositiveFloat) -> LambdaLR:
    """The original's schedule: multiply the learning rate by `factor` at each step, until it is `floor`.

    Args:
        optimizer: The optimiser, which Stoker passes.
        factor: For each step.
        floor: The lowest learning rate.
    """
    least = min(floor / optimizer.defaults["lr"], 1.0)
    return LambdaLR(optimizer, lambda step: max(factor**step, least))


def _require(batch: dict[str, Any], keys: set[str]) -> None:
    if missing := keys - batch.keys():
        raise stoker.ConfigError(
            f"The model needs {', '.join(sorted(missing))}, which the batch lacks. Choose the decoder and the "
            "history with dataset.decoder and dataset.history, which the model follows, and keep the default steps."
        )


def _real_rounds(batch: dict[str, Any]) -> torch.Tensor:
    questions = batch["ques_fwd"]
    real: torch.Tensor = torch.arange(questions.shape[1], device=questions.device) < batch["num_rounds"][:, None]
    return real


def _by_dialog(values: torch.Tensor, rounds: torch.Tensor) -> torch.Tensor:
    """[B,10,...] from the picked rounds' [N,...], with zeros in the others."""
    spread = values.new_zeros(*rounds.shape, *values.shape[1:])
    spread[rounds] = values
    return spread
