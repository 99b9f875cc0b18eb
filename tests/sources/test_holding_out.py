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
    held = hold_out(source, fraction)
    assert held.sum() == pytest.approx(fraction * len(source), rel=0.2)
    assert len(set(source.labels[~held])) == len(sizes)


def test_a_group_of_mixed_classes_takes_none_away():
    groups = np.array([*range(10), *range(10)])
    for fraction in (0.2, 0.5):
        held = hold_out(source := Labelled([10] + [1] * 5 + [5], groups), fraction)
        assert held.any() and len(set(source.labels[~held])) == 7
        assert not set(groups[held]) & set(groups[~held])


def test_a_stored_run_keeps_its_split():
    data = Data(".", val_fraction=0.1)
    state = data.state_dict()
    assert len(data.source("val")) == 50
    del state["held_out_by"], state["samples"]
    data.keep_split_of(state)
    assert len(data.source("val")) == 1
    state["order"] = data.state_dict()["order"]
    data.load_state_dict(state)
    data.check_untrained("test")
    assert len(data.source("test")) == 1


def test_the_parts_of_a_source_that_reads_batches_give_their_own_rows():
    class Numbers(stoker.ColumnSource):
        def __len__(self):
            return 20

        def gather(self, indices):
            return {"number": indices}

    class Columns(Data):
        def open(self, split):
            return Numbers()

    data = Columns(".", val_fraction=0.25, num_workers=0, batch_size=20)
    train, val = (next(data.batches(split))["number"].tolist() for split in ("train", "val"))
    assert len(val) == 5 and sorted(train + val) == list(range(20))


def test_nothing_is_held_out_of_one_group():
    with pytest.raises(stoker.ConfigError, match="only one sample or group"):
        hold_out(Labelled([4], np.zeros(4, int)), 0.5)


def test_an_unknown_split_is_refused():
    with pytest.raises(stoker.ConfigError, match="no split called 'dev'"):
        Data(".").batch("dev", [0])
