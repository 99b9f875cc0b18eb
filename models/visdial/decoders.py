"""Decoders. They get the contexts [N,hidden] of the N rounds that the mask `rounds` [B,10] picks from a batch."""

from typing import Any

import torch
from torch import nn

from ..precision import StackedLSTM
from .encoders import TextEncoder

_ROUNDS_AT_ONCE = 10  # each word of each option has logits for the whole vocabulary


class Discriminative(nn.Module):
    """Scores an option by the dot product of its code with the context."""

    def __init__(self, embedding: nn.Embedding, hidden_size: int, layers: int, dropout: float) -> None:
        super().__init__()
        self.options = TextEncoder(embedding, hidden_size, layers, dropout)

    def scores(self, context: torch.Tensor, batch: dict[str, Any], rounds: torch.Tensor) -> torch.Tensor:
        """[N,100]. Popular answers recur all over a batch, so each distinct one is encoded once."""
        options = batch["options"][rounds]
        distinct, inverse = distinct_rows(options.flatten(0, 1), self.options.embedding.num_embeddings)
        codes: torch.Tensor = self.options(distinct)
        # In float32, or half precision would tie many options.
        with torch.autocast(context.device.type, enabled=False):
            return (context.float() @ codes.float().T).gather(1, inverse.view(options.shape[:2]))

    def loss(self, context: torch.Tensor, batch: dict[str, Any], rounds: torch.Tensor) -> torch.Tensor:
        return nn.functional.cross_entropy(self.scores(context, batch, rounds), batch["answer_ind"][rounds])

    def loss_terms(self, scores: torch.Tensor, batch: dict[str, Any], rounds: torch.Tensor) -> torch.Tensor:
        """[N,2]: each round's share of the sum and of the count whose ratio is `loss`."""
        losses = nn.functional.cross_entropy(scores, batch["answer_ind"][rounds], reduction="none")
        return torch.stack([losses, torch.ones_like(losses)], 1)


class Generative(nn.Module):
    """A language model conditioned on the context. An option's score is its summed log-likelihood."""

    def __init__(self, embedding: nn.Embedding, hidden_size: int, layers: int, dropout: float) -> None:
        super().__init__()
        self.embedding = embedding
        self.lstm = StackedLSTM(embedding.embedding_dim, hidden_size, layers, dropout)
        self.cell = nn.Linear(hidden_size, hidden_size)
        self.words = nn.Linear(hidden_size, embedding.num_embeddings)

    def scores(self, context: torch.Tensor, batch: dict[str, Any], rounds: torch.Tensor) -> torch.Tensor:
        """[N,100]."""
        columns = (context, batch["option_in"][rounds], batch["option_out"][rounds])
        parts = zip(*(column.split(_ROUNDS_AT_ONCE) for column in columns), strict=True)
        return torch.cat([self._log_likelihood(*part) for part in parts])

    def loss(self, context: torch.Tensor, batch: dict[str, Any], rounds: torch.Tensor) -> torch.Tensor:
        """The mean over the answers' tokens."""
        inputs, targets = batch["answer_in"][rounds], batch["answer_out"][rounds]
        return -self._log_likelihood(context, inputs[:, None], targets[:, None]).sum() / torch.count_nonzero(targets)

    def loss_terms(self, scores: torch.Tensor, batch: dict[str, Any], rounds: torch.Tensor) -> torch.Tensor:
        """[N,2]: each round's share of the sum and of the count whose ratio is `loss`."""
        answers = torch.arange(len(scores), device=scores.device), batch["answer_ind"][rounds]
        return torch.stack([-scores[answers], batch["option_out"][rounds][answers].count_nonzero(1)], 1)

    def _log_likelihood(self, context: torch.Tensor, inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """[N,K] for K sentences [N,K,n] in each round."""
        words = self.embedding(inputs.flatten(0, 1))
        state = [
            part.to(words.dtype).repeat_interleave(inputs.shape[1], 0).repeat(self.lstm.num_layers, 1, 1)
            for part in (context, self.cell(context))
        ]
        # The context is also added at every word. From the first state alone, the LSTM learns to ignore it.
        outputs = self.lstm(words, tuple(state))[0].unflatten(0, inputs.shape[:2]) + context[:, None, None]
        real = targets != 0
        losses = nn.functional.cross_entropy(self.words(outputs[real]).float(), targets[real], reduction="none")
        return -losses.new_zeros(real.shape).masked_scatter(real, losses).sum(-1)


def distinct_rows(rows: torch.Tensor, vocabulary_size: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Like `rows.unique(dim=0, return_inverse=True)`, which compares row by row and is far slower."""
    bits = vocabulary_size.bit_length()
    inverse = rows.new_zeros(len(rows))
    # As many tokens as fit are packed into one integer, behind the row's number so far.
    for columns in rows.split((63 - len(rows).bit_length()) // bits, 1):
        for column in columns.unbind(1):
            inverse = inverse << bits | column
        keys, inverse = inverse.unique(return_inverse=True)
    distinct = rows.new_empty(len(keys), rows.shape[1])
    distinct[inverse] = rows
    return distinct, inverse
