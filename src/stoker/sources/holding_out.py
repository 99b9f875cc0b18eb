"""Taking validation samples out of a training split."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.base.errors import ConfigError
from stoker.sources.source import ColumnSource, ColumnSubset, Source, Subset
from stoker.storage.cache import digest

RULE = 2
"""Checkpoints record it. Those that do not had rule 1, which rounds each class's share by itself."""

_TOLERATED_MISS = 0.2


def hold_out(source: Source, fraction: float, rule: int = RULE) -> tuple[Subset, Subset]:
    """The samples to train on and those held out, by whole groups and from each class alike.

    Groups are ranked by a hash of their names, so the choice is the same for every seed and barely moves
    when files are added.
    """
    groups, classes = source.groups(), source.classes()
    names, firsts, group_of = np.unique(
        np.arange(len(source)) if groups is None else groups, return_index=True, return_inverse=True
    )
    if len(names) < 2:
        raise ConfigError(
            "Cannot hold out validation data: the training split has only one sample or group. "
            "Set dataset.val_fraction=0."
        )
    labels = map(source.name, range(len(source))) if groups is None else map(str, names)
    ranked = np.argsort([digest(label) for label in labels], kind="stable")
    ranked_classes = np.zeros(len(names), np.int64) if classes is None else classes[firsts][ranked]
    _, leaders, sizes = np.unique(ranked_classes, return_index=True, return_counts=True)
    members = np.split(ranked[np.argsort(ranked_classes, kind="stable")], sizes.cumsum()[:-1])
    counts = np.minimum((sizes * fraction).round().astype(np.int64), sizes - 1)
    if rule > 1 and abs(counts.sum() - len(names) * fraction) > max(_TOLERATED_MISS * len(names) * fraction, 1):
        counts = _apportioned(sizes, fraction, leaders)
    chosen = np.concatenate([own[:count] for own, count in zip(members, counts, strict=True)])
    held = np.isin(group_of, chosen if len(chosen) else max(members, key=len)[:1])
    if rule > 1 and classes is not None:
        held = _without_lost_classes(held, classes, group_of, ranked)
    subset = ColumnSubset if isinstance(source, ColumnSource) else Subset
    return subset(source, np.flatnonzero(~held)), subset(source, np.flatnonzero(held))


def _apportioned(sizes: NDArray[np.int64], fraction: float, ties: NDArray[np.int64]) -> NDArray[np.int64]:
    """Small classes all round the same way. So round down, and give the rest to the largest remainders."""
    shares = sizes * fraction
    counts: NDArray[np.int64] = np.minimum(shares.astype(np.int64), sizes - 1)
    next_in_line = np.lexsort((ties, counts - shares))
    can_spare = next_in_line[(counts < sizes - 1)[next_in_line]]
    counts[can_spare[: max(round(shares.sum()) - counts.sum(), 0)]] += 1
    return counts


def _without_lost_classes(
    held: NDArray[np.bool_], classes: NDArray[Any], group_of: NDArray[np.int64], ranked: NDArray[np.int64]
) -> NDArray[np.bool_]:
    """A group of mixed classes may hold all the samples of one. It stays in train, if any other can be held out."""
    _, firsts = np.unique(classes, return_index=True)
    lost = firsts[~np.isin(classes[firsts], classes[~held])]
    if (rest := held & ~np.isin(group_of, group_of[lost])).any():
        return rest
    spare = ranked[~np.isin(ranked, group_of[firsts])]
    return group_of == spare[0] if len(spare) else held
