"""Encoders: from a batch to one context vector for each round, [B,rounds,hidden]. Token 0 pads, on either side."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from ..precision import StackedLSTM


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


MakeText = Callable[[], TextEncoder]


class ImageEncoder(nn.Module):
    """An image's code for each round: the mean of its regions, or with `attention` those that a query picks."""

    def __init__(self, channels: int, hidden_size: int, attention: bool, dropout: float) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.Dropout(dropout), nn.Linear(channels, hidden_size))
        self.attention = RegionAttention(hidden_size) if attention else None

    def forward(self, features: torch.Tensor, query: torch.Tensor) -> torch.Tensor:
        """`features` is [B,D], [B,R,D] or [B,H,W,C]; `query` and the result are [B,rounds,hidden]."""
        regions = features.reshape(len(features), -1, features.shape[-1]).to(next(self.parameters()).dtype)
        if self.attention is None:
            code: torch.Tensor = self.project(regions.mean(1, keepdim=True)).expand_as(query)
        else:
            code = self.attention(self.project(regions).tanh(), query)
        return code


class RegionAttention(nn.Module):
    """One hop of additive attention."""

    def __init__(self, hidden_size: int) -> None:
        super().__init__()
        self.key = nn.Linear(hidden_size, hidden_size, bias=False)
        self.query = nn.Linear(hidden_size, hidden_size)
        self.weight = nn.Linear(hidden_size, 1, bias=False)

    def forward(self, regions: torch.Tensor, query: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.weight((self.key(regions)[:, None] + self.query(query)[:, :, None]).tanh())
        return logits.squeeze(-1).softmax(-1) @ regions


def _fusion(parts: int, hidden_size: int, dropout: float) -> nn.Module:
    return nn.Sequential(nn.Dropout(dropout), nn.Linear(parts * hidden_size, hidden_size), nn.Tanh())


class LateFusion(nn.Module):
    """Question, history and image are encoded apart, and joined by one layer."""

    def __init__(self, text: MakeText, history: bool, image: ImageEncoder | None, width: int, dropout: float) -> None:
        super().__init__()
        self.question = text()
        self.history = text() if history else None
        self.image = image
        self.fuse = _fusion(1 + history + (image is not None), width, dropout)

    def forward(self, batch: dict[str, Any]) -> torch.Tensor:
        codes = [self.question(batch["ques_fwd"])]
        if self.history is not None:
            codes.append(self.history(batch["hist"]))
        if self.image is not None:
            codes.append(self.image(batch["img_feat"], sum(codes)))
        context: torch.Tensor = self.fuse(torch.cat(codes, -1))
        return context


class MemoryNetwork(nn.Module):
    """Each round's history is a fact. Question and image form a query, which attends to the facts so far."""

    def __init__(self, text: MakeText, image: ImageEncoder | None, hidden_size: int, dropout: float) -> None:
        super().__init__()
        self.question = text()
        self.facts = text()
        self.image = image
        self.fuse = _fusion(1 + (image is not None), hidden_size, dropout)
        self.recall = _fusion(1, hidden_size, dropout)
        self.output = _fusion(1, hidden_size, 0.0)

    def forward(self, batch: dict[str, Any]) -> torch.Tensor:
        codes = [self.question(batch["ques_fwd"])]
        if self.image is not None:
            codes.append(self.image(batch["img_feat"], codes[0]))
        query, facts = self.fuse(torch.cat(codes, -1)), self.facts(batch["hist"])
        # Causal, since the next round's fact holds this round's answer.
        memory = nn.functional.scaled_dot_product_attention(query, facts, facts, is_causal=True, scale=1.0)
        context: torch.Tensor = self.output(query + self.recall(memory))
        return context
