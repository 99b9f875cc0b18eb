"""Metrics on cases worked out on paper, and against a plain loop."""

from math import log2

import pytest
import torch

from stoker.models.visdial import metrics

NAN = float("nan")


def test_ranks_give_the_usual_summaries():
    scores = metrics.rank_metrics(torch.tensor([1, 2, 5, 10, 11, 100]))
    assert {name: float(value) for name, value in scores.items()} == pytest.approx(
        {
            "mrr": (1 + 1 / 2 + 1 / 5 + 1 / 10 + 1 / 11 + 1 / 100) / 6,
            "recall_at_1": 1 / 6,
            "recall_at_5": 3 / 6,
            "recall_at_10": 4 / 6,
            "mean_rank": 21.5,
            "median_rank": 7.5,
        }
    )


@pytest.mark.parametrize(
    "scores, answer, rank",
    [
        ([3, 1, 2], 0, 1),
        ([3, 1, 2], 1, 3),
        ([2, 2, 1], 0, 2),
        ([2, 2, 1], 1, 2),
        ([0, 0, 0], 0, 3),
        ([NAN, 1, 2], 0, 3),
    ],
)
def test_a_tie_or_a_nan_never_favours_the_true_answer(scores, answer, rank):
    assert metrics.answer_ranks(torch.tensor([scores]).float(), torch.tensor([answer])).item() == rank


def test_submitted_ranks_are_a_permutation_even_with_ties():
    assert metrics.option_ranks(torch.tensor([[1, NAN, 5, 1, 2]])).tolist() == [[3, 5, 1, 4, 2]]


@pytest.mark.parametrize(
    "scores, expected",
    [
        ([4, 1, 3, 2], 1),
        ([3, 1, 4, 2], (0.5 + 1 / log2(3)) / (1 + 0.5 / log2(3))),
        ([2, 4, 3, 1], (0.5 / log2(3)) / (1 + 0.5 / log2(3))),  # the best option is third, and only two count
        ([1, 0, 1, 0], (0.5 + 1 / log2(3)) / (1 + 0.5 / log2(3))),
        ([0, 0, 0, 0], 0),
    ],
)
def test_ndcg_covers_as_many_options_as_are_relevant_and_ties_do_not_help(scores, expected):
    relevance = torch.tensor([[1, 0, 0.5, 0]])
    assert metrics.ndcg(torch.tensor([scores]).float(), relevance).item() == pytest.approx(expected)


def test_ndcg_equals_a_plain_loop():
    generator = torch.Generator().manual_seed(0)
    scores = torch.randint(30, (20, 100), generator=generator).float()
    relevance = (torch.randint(-20, 6, (20, 100), generator=generator) / 5).clamp_min(0)
    for got, row, gains in zip(metrics.ndcg(scores, relevance), scores.tolist(), relevance.tolist(), strict=True):
        ranked = [gain for _, gain in sorted(zip((-score for score in row), gains, strict=True))]
        top = range(sum(gain > 0 for gain in gains))
        dcg, best = (sum(order[i] / log2(i + 2) for i in top) for order in (ranked, sorted(gains, reverse=True)))
        assert got.item() == pytest.approx(dcg / best, rel=1e-5)
