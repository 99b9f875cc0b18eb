"""Reading rows of tokens, in which 0 pads on either side."""

import torch
from torch import nn

from ..recurrent import StackedLSTM


class TextEncoder(nn.Module):
    """An LSTM's output at each row's last word. Padding is never part of it, and an empty row gives zeros."""

    def __init__(self, embedding: nn.Embedding, hidden_size: int, layers: int, dropout: float) -> None:
        super().__init__()
        self.embedding = embedding
        self.lstm = StackedLSTM(embedding.embedding_dim, hidden_size, layers, dropout)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        """[..., hidden] for [..., n]."""
        rows = tokens.flatten(0, -2)
        rows = rows.gather(1, (rows == 0).argsort(dim=1, stable=True))
        lengths = (rows != 0).sum(1)
        last = (lengths - 1).clamp_min(0)
        # Rows run in groups of like length. That wastes little on padding, and unlike packed
        # sequences it keeps the fused LSTM kernel on the CPU.
        groups = last.clamp_min(2).float().log2().long()
        order = groups.argsort(stable=True)
        sizes = [size for size in groups.bincount().tolist() if size]
        codes = torch.cat([self._read(rows[members], last[members]) for members in order.split(sizes)])
        return (codes[order.argsort()] * (lengths > 0)[:, None]).view(*tokens.shape[:-1], -1)

    def _read(self, rows: torch.Tensor, last: torch.Tensor) -> torch.Tensor:
        outputs: torch.Tensor = self.lstm(self.embedding(rows[:, : int(last.max()) + 1]))[0]
        return outputs[torch.arange(len(rows), device=rows.device), last]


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
