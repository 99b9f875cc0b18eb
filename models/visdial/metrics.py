"""Retrieval metrics over each round's candidate answers.

Ties never help: among options with one score, the right answer comes last and the less relevant come first.
A score of NaN counts as the lowest.
"""

import torch


def answer_ranks(scores: torch.Tensor, answers: torch.Tensor) -> torch.Tensor:
    """The true answers' ranks [N], from 1, for `scores` [N,K] and their positions `answers` [N]."""
    scores = _comparable(scores)
    return (scores >= scores.gather(1, answers[:, None])).sum(1)


def option_ranks(scores: torch.Tensor) -> torch.Tensor:
    """[N,K], each row a permutation of 1..K as the challenge requires. Ties go by position."""
    return _comparable(scores).argsort(dim=1, descending=True, stable=True).argsort(1) + 1


def rank_metrics(ranks: torch.Tensor) -> dict[str, torch.Tensor]:
    ranks = ranks.double()
    recalls = {f"recall_at_{k}": (ranks <= k).double().mean() for k in (1, 5, 10)}
    return {"mrr": ranks.reciprocal().mean(), **recalls, "mean_rank": ranks.mean(), "median_rank": ranks.quantile(0.5)}


def ndcg(scores: torch.Tensor, relevance: torch.Tensor) -> torch.Tensor:
    """[N], over as many of the top options as are relevant at all. NaN where none is."""
    ascending, order = relevance.float().sort(dim=1, stable=True)
    ranking = _comparable(scores).gather(1, order).argsort(dim=1, descending=True, stable=True)
    positions = torch.arange(scores.shape[1], device=scores.device)
    discounts = (positions < (relevance != 0).sum(1, keepdim=True)) / (positions + 2).log2()
    return (ascending.gather(1, ranking) * discounts).sum(1) / (ascending.flip(1) * discounts).sum(1)


def _comparable(scores: torch.Tensor) -> torch.Tensor:
    return scores.masked_fill(scores.isnan(), -torch.inf)
