"""Turning a batch of dialogs into what an encoder and a decoder read.

The steps start from left-aligned int64 tokens in which 0 pads: `caption` [B,n], `question` and `answer`
[B,rounds,n], `options` [B,rounds,100,n], with `num_rounds` [B]. Rounds past `num_rounds` stay all padding.
Lengths are read off the tokens, so a step of your own may drop or add words before these run.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import PositiveInt

import stoker

from ._steps import BatchStep, require

Tokens = NDArray[np.int64]


class _Marking(BatchStep):
    """A step that writes the vocabulary's START or END."""

    def setup(self, info: stoker.Info) -> None:
        if "start_token" not in info:
            raise stoker.ConfigError("The dialog steps need a data set with a vocabulary, such as dataset=visdial.")
        self._start, self._end = info.start_token, info.end_token


@stoker.register("history")
@dataclass
class History(_Marking):
    """Build each round's dialog history, `hist`, from the caption and the earlier rounds. It replaces `caption`.

    It holds the newest tokens, right-aligned.
    Round 1 has the caption. `previous` gives each later round the question and answer before it; `concat` gives
    it the history before it, END, and that question and answer. The width is the batch's longest, or with
    `fixed_width` always `max_length`.

    Args:
        mode: What a round's history holds. `none` makes no `hist`.
        max_length: The most tokens.
        fixed_width: Pad to `max_length`, so that the shape never changes.
    """

    mode: Literal["concat", "previous", "none"] = "concat"
    max_length: PositiveInt = 300
    fixed_width: bool = False

    def __call__(self, sample: stoker.Sample, rng: np.random.Generator) -> stoker.Sample:
        if self.mode != "none":
            turns = self._turns(*(_tokens(sample, key) for key in ("caption", "question", "answer")))
            sample["hist"] = torch.from_numpy(self._windows(turns, _real_rounds(sample, turns.shape[1])))
        sample.pop("caption", None)
        return sample

    def _turns(self, caption: Tokens, question: Tokens, answer: Tokens) -> Tokens:
        """[B,rounds,n]: what each round adds to the history, with padding left in the gaps."""
        dialogs, rounds, middle = question.shape[0], question.shape[1], 1 + question.shape[2]
        end = middle + answer.shape[2]
        turns = np.zeros((dialogs, rounds, max(end, caption.shape[1])), np.int64)
        turns[:, 0, : caption.shape[1]] = caption
        if self.mode == "concat":
            turns[:, 1:, 0] = self._end
        turns[:, 1:, 1:middle] = question[:, :-1]
        turns[:, 1:, middle:end] = answer[:, :-1]
        return turns

    def _windows(self, turns: Tokens, real: NDArray[np.bool_]) -> Tokens:
        """Each history is a window on its dialog's words, so one gather of rows makes them all."""
        spoken = turns != 0
        added = spoken.sum(-1)
        # A stream for each dialog when turns accumulate, and otherwise for each turn.
        ends = added.cumsum(1) if self.mode == "concat" else added.reshape(-1, 1)
        totals, ends = ends[:, -1], ends * real.reshape(ends.shape)
        width = self.max_length if self.fixed_width else min(max(int(ends.max()), 1), self.max_length)
        streams = np.zeros((len(ends), width + totals.max()), np.int64)
        streams[:, width:][np.arange(totals.max()) < totals[:, None]] = turns[spoken]
        starts = np.arange(0, streams.size, streams.shape[1])[:, None] + ends
        windows: Tokens = np.ndarray((streams.size - width + 1, width), np.int64, streams, 0, (8, 8))[starts]
        return windows.reshape(*real.shape, width)


@stoker.register("right_align")
@dataclass
class RightAlign(BatchStep):
    """Move the padding of `key` to the left, and call the result `to`.

    Args:
        key: Tokens that are padded on the right.
        to: The key of the result.
    """

    key: str = "question"
    to: str = "ques_fwd"

    def __call__(self, sample: stoker.Sample, rng: np.random.Generator) -> stoker.Sample:
        tokens = _tokens(sample, self.key)
        spoken, aligned = tokens != 0, np.zeros(tokens.shape, np.int64)
        aligned[np.arange(tokens.shape[-1], 0, -1) <= spoken.sum(-1, keepdims=True)] = tokens[spoken]
        del sample[self.key]
        sample[self.to] = aligned
        return sample


@stoker.register("start_end")
@dataclass
class StartEnd(_Marking):
    """Replace `key` by a decoder's input `KEY_in` (START, then the words) and target `KEY_out` (the words, END).

    Args:
        key: Tokens [B,rounds,n] that are padded on the right.
    """

    key: str = "answer"

    def __call__(self, sample: stoker.Sample, rng: np.random.Generator) -> stoker.Sample:
        sample[f"{self.key}_in"], sample[f"{self.key}_out"] = _marked(sample, self.key, self._start, self._end)
        del sample[self.key]
        return sample


@stoker.register("options")
@dataclass
class Options(_Marking):
    """Give the candidate answers as bare `options` (disc), or as `option_in` and `option_out` (gen).

    A generative decoder trains without them, so with `training` they are then never read.

    Args:
        decoder: The model's kind: `disc` scores each answer, and `gen` is a language model.
        training: Whether this is the training pipeline.
    """

    decoder: Literal["disc", "gen"] = "disc"
    training: bool = False

    def __call__(self, sample: stoker.Sample, rng: np.random.Generator) -> stoker.Sample:
        if self.decoder == "gen":
            require(sample, "options")
            if not self.training:
                sample["option_in"], sample["option_out"] = _marked(sample, "options", self._start, self._end)
            del sample["options"]
        return sample


@stoker.register("trim")
@dataclass
class Trim(BatchStep):
    """Cut each of `keys` that the batch has to its longest row, whichever side the padding is on.

    Args:
        keys: Tokens that are padded with 0.
    """

    keys: tuple[str, ...] = ("ques_fwd", "answer_in", "answer_out", "options", "option_in", "option_out")

    def __call__(self, sample: stoker.Sample, rng: np.random.Generator) -> stoker.Sample:
        for key in self.keys:
            if key in sample:
                tokens = _tokens(sample, key)
                if (kept := tokens[..., _used_columns(tokens)]).shape != tokens.shape:
                    sample[key] = kept
        return sample


@stoker.register("normalize_features")
@dataclass
class NormalizeFeatures(stoker.Transform):
    """Scale each feature vector of `key`, where the batch has it, to unit length. A zero vector stays zero.

    Args:
        enabled: False leaves them as they are.
        key: Features, whose last axis is the vector.
    """

    enabled: bool = True
    key: str = "img_feat"
    stage = "device"
    draws = False

    def __call__(self, sample: stoker.Sample, rng: np.random.Generator) -> stoker.Sample:
        if self.enabled and self.key in sample:
            features = sample[self.key]
            features *= torch.linalg.vector_norm(features, dim=-1, keepdim=True).clamp_min_(1e-12).reciprocal_()
        return sample


def _tokens(sample: stoker.Sample, key: str) -> Tokens:
    """To be read only. Small results stay arrays from step to step, since each call into torch costs more than they."""
    require(sample, key)
    tokens: Tokens = value if isinstance(value := sample.raw(key), np.ndarray) else sample[key].numpy()
    return tokens


def _real_rounds(sample: stoker.Sample, rounds: int) -> NDArray[np.bool_]:
    return np.arange(rounds) < _tokens(sample, "num_rounds")[:, None]


def _marked(sample: stoker.Sample, key: str, start: int, end: int) -> tuple[torch.Tensor, torch.Tensor]:
    """START + words and words + END, for left-aligned tokens [B,rounds,...,n]."""
    words = _tokens(sample, key)
    real = _real_rounds(sample, words.shape[1]).reshape(words.shape[:2] + (1,) * (words.ndim - 3))
    shape = (*words.shape[:-1], words.shape[-1] + 1)
    inputs, targets = stoker.empty(shape, np.int64), stoker.empty(shape, np.int64)
    inputs[..., 0], inputs[..., 1:] = start * real, words
    targets[..., :-1], targets[..., -1] = words, 0
    first_padding = (targets == 0).argmax(-1)
    targets.reshape(-1)[np.arange(0, targets.size, shape[-1]).reshape(shape[:-1]) + first_padding] = end * real
    return torch.from_numpy(inputs), torch.from_numpy(targets)


def _used_columns(tokens: Tokens) -> slice:
    """From the first column with a token to the last; one column if there is none."""
    # Among thousands of options one nearly always fills the width, and the first few dialogs then show it.
    fills = any(np.count_nonzero(part[..., -1]) for part in (tokens[:3], tokens[3:12]))
    if fills and np.count_nonzero(tokens[0, ..., 0]):
        return slice(None)
    used = np.bitwise_or.reduce(np.bitwise_or.reduce(tokens).reshape(-1, tokens.shape[-1])).nonzero()[0]
    return slice(used[0], used[-1] + 1) if len(used) else slice(1)
