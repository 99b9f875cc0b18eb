import numpy as np
import pytest

import stoker
from stoker.sources.holding_out import hold_out


class Labelled(stoker.Source):
    def __init__(self, sizes, groups=None):
        self.labels = np.repeat(np.arange(len(sizes)), sizes)
        self.group_of = groups

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return {"label": self.labels[index]}

    def classes(self):
        return self.labels

    def groups(self):
        return self.group_of


class Data(stoker.DataModule):
    def splits(self):
        return ["train"]

    def open(self, split):
        return Labelled([5] * 100)


@pytest.mark.parametrize("fraction", [0.05, 0.1, 0.3, 0.5])
@pytest.mark.parametrize("sizes", [[5] * 100, [2] * 200, [1] * 20 + [3] * 50 + [300]])
def test_the_share_is_met_and_train_keeps_every_class(sizes, fraction):
    source = Labelled(sizes)
    kept, held = hold_out(source, fraction)
    assert len(held) == pytest.approx(fraction * len(source), rel=0.2)
    assert len(set(kept.classes())) == len(sizes)
    assert sorted([*kept.indices, *held.indices]) == list(range(len(source)))


def test_a_group_of_mixed_classes_takes_none_away():
    groups = np.array([*range(10), *range(10)])
    for fraction in (0.2, 0.5):
        kept, held = hold_out(Labelled([10] + [1] * 5 + [5], groups), fraction)
        assert len(set(kept.classes())) == 7
        assert not set(kept.groups()) & set(held.groups())


def test_a_stored_run_keeps_its_split():
    data = Data(".", val_fraction=0.1)
    state = data.state_dict()
    assert len(data.source("val")) == 50
    del state["held_out_by"]
    data.keep_split_of(state)
    assert len(data.source("val")) == 1
