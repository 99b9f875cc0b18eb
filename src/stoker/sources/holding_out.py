"""Taking validation samples out of a training split."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.base.errors import ConfigError
from stoker.sources.source import Source
from stoker.storage import digest

RULE = 3
"""Checkpoints record it. Rule 2 may part equal files. Rule 1, the default, also rounds each class's share by itself."""

_TOLERATED_MISS = 0.2

Numbers = NDArray[np.int64]


def hold_out(source: Source, fraction: float, rule: int = RULE, copies: Numbers | None = None) -> NDArray[np.bool_]:
    """Flag the samples to hold out, by whole groups and from each class alike. `copies` are from `find_copies`."""
    (group_of, ranked), classes = _ranked_groups(source, copies), source.classes()
    if (count := len(ranked)) < 2:
        raise ConfigError(
            "Cannot hold out validation data: the training split has only one sample or group, or only equal files. "
            "Set dataset.val_fraction=0."
        )
    _, firsts = np.unique(group_of, return_index=True)
    ranked_classes = np.zeros(count, np.int64) if classes is None else classes[firsts][ranked]
    _, leaders, sizes = np.unique(ranked_classes, return_index=True, return_counts=True)
    members = np.split(ranked[np.argsort(ranked_classes, kind="stable")], sizes.cumsum()[:-1])
    counts = np.minimum((sizes * fraction).round().astype(np.int64), sizes - 1)
    if rule > 1 and abs(counts.sum() - count * fraction) > max(_TOLERATED_MISS * count * fraction, 1):
        counts = _apportioned(sizes, fraction, leaders)
    chosen = np.concatenate([own[:share] for own, share in zip(members, counts, strict=True)])
    held = np.isin(group_of, chosen if len(chosen) else max(members, key=len)[:1])
    return _without_lost_classes(held, classes, group_of, ranked) if rule > 1 and classes is not None else held


def assign_folds(source: Source, folds: int, copies: Numbers) -> Numbers:
    """Each sample's fold, from 1. Each group, largest first, goes to the fold that has the least of its classes."""
    group_of, ranked = _ranked_groups(source, copies)
    if len(ranked) < folds:
        raise ConfigError(f"dataset.folds={folds}: the training split has only {len(ranked)} samples or groups.")
    classes = np.zeros(len(source)) if (own := source.classes()) is None else own
    _, class_of, totals = np.unique(classes, return_inverse=True, return_counts=True)
    sizes, shares = np.bincount(group_of), np.zeros((len(totals), folds))
    members = np.split(class_of[group_of.argsort(kind="stable")], sizes.cumsum()[:-1])
    fold_of, filled = np.zeros(len(ranked), np.int64), np.zeros(folds)
    for group in ranked[np.argsort(-sizes[ranked], kind="stable")]:
        own = members[group]
        fold_of[group] = fold = np.lexsort((filled, shares[own].sum(0)))[0]
        np.add.at(shares[:, fold], own, totals[own] ** -2.0)  # so that a rare class weighs as much as a common one
        filled[fold] += len(own)
    return fold_of[group_of] + 1


def _ranked_groups(source: Source, copies: Numbers | None) -> tuple[Numbers, Numbers]:
    """Each sample's group, and the groups in order of a hash of their names. Groups with equal files become one.

    The order is the same for every seed, and barely moves when files are added.
    """
    groups, samples = source.groups(), np.arange(len(source))
    names, group_of = np.unique(samples if groups is None else groups, return_inverse=True)
    labels = map(source.name, range(len(source))) if groups is None else map(str, names)
    hashes = np.fromiter(map(digest, labels), "S32", len(names))
    if copies is not None and (copies != samples).any():
        from scipy.sparse import coo_array, csgraph

        links = coo_array((np.ones(len(source)), (group_of, group_of[copies])), (len(names),) * 2)
        joined = csgraph.connected_components(links, directed=False)[1].astype(np.int64)
        hashes, group_of = hashes[np.unique(joined, return_index=True)[1]], joined[group_of]
    return group_of, hashes.argsort(kind="stable")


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
