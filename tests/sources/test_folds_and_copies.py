import numpy as np
import pytest

import stoker
from stoker.datamodules.images import Images
from stoker.datamodules.ucf101 import UCF101
from stoker.sources import copies
from stoker.sources.holding_out import assign_folds
from tests.datamodules.images.files import trained
from tests.marks import sampled
from tests.sources.test_holding_out import Labelled


def write(root, contents):
    for name, content in contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return root


def names(data, split):
    return {data.source(split).name(index) for index in range(len(data.source(split)))}


def pictures(data, split):
    return {(data.root / name).read_bytes() for name in names(data, split)}


@pytest.fixture
def doubled(tmp_path):
    """Each picture twice, and some of the copies in the other class."""
    originals = {f"{'ab'[n % 2]}/{n}.png": b"%03d" % n for n in range(40)}
    return write(tmp_path, originals | {f"{'ab'[n % 3 % 2]}/copy {n}.png": b"%03d" % n for n in range(40)})


@pytest.mark.parametrize("options", [{}, {"folds": 4, "fold": 2}])
def test_equal_files_stay_on_one_side(doubled, options):
    data = Images(doubled, **options)
    assert not pictures(data, "train") & pictures(data, "val") and 16 <= len(names(data, "val")) <= 20


def test_equal_files_join_their_groups(tmp_path):
    write(tmp_path, {f"{n}.png": b"%d" % (n // 2) for n in range(40)})  # 1 and 2 share a group, 2 and 3 a picture
    rows = "".join(f"{n},{n // 4 % 2},{n // 4}-{(n % 4 + 1) // 2}\n" for n in range(40))
    (tmp_path / "a.csv").write_text(f"path,label,group\n{rows}")
    held = [int(name[:-4]) // 4 for name in names(Images(manifest=tmp_path / "a.csv"), "val")]
    assert sorted(map(held.count, set(held))) == [4, 4]


def test_a_run_of_an_earlier_release_keeps_its_split_with_the_copies_in_it(doubled):
    (earlier := Images(doubled)).keep_split_of({"held_out_by": 2})
    state = {key: value for key, value in earlier.state_dict().items() if key not in ("samples", "held_out_fold")}
    assert pictures(earlier, "train") & pictures(earlier, "val")
    (resumed := Images(doubled)).keep_split_of(state)
    (tested := Images(doubled)).load_state_dict(state)
    assert names(resumed, "val") == names(tested, "test") == names(earlier, "val")


def test_only_files_of_one_size_are_opened_and_only_once_where_they_are_many(tmp_path, monkeypatch):
    blank = bytes(20_000)
    files = {"a/1.png": blank + b"1", "a/2.png": blank + b"2", "b/1.png": blank + b"1", "b/2.png": b"x" * 20_001}
    data, opened = Images(write(tmp_path / "root", files | {"b/3.png": b"short"}), cache_dir=tmp_path / "cache"), []
    monkeypatch.setattr(copies, "open_bytes", lambda file: opened.append(file[-7:]) or stoker.storage.open_bytes(file))
    monkeypatch.setattr(copies, "_WORTH_KEEPING", 3)
    for _ in range(2):
        assert copies.find_copies(data.open("train"), data.cache).tolist() == [0, 1, 0, 3, 4]
    assert [opened.count(name) for name in (*files, "b/3.png")] == [2, 2, 2, 1, 0]
    write(data.root, {"a/2.png": blank + b"1"})
    assert copies.find_copies(data.open("train"), data.cache).tolist() == [0, 0, 0, 3, 4]


def test_each_fold_has_its_share_of_each_class():
    source = Labelled([53, 21, 7, 2, 2, 2])
    folds = assign_folds(source, 5, np.arange(len(source)))
    counts = np.array([np.bincount(source.labels[folds == fold], minlength=6) for fold in range(1, 6)])
    assert np.ptp(counts, axis=0).max() == 1 and np.ptp(counts.sum(1)) <= 1


def test_folds_keep_uneven_groups_of_mixed_classes_whole_and_are_still_even():
    groups = np.random.default_rng(0).geometric(0.05, 420)
    source = Labelled([400, 20], groups)
    folds = assign_folds(source, 4, np.arange(len(source)))
    assert len(set(zip(groups, folds, strict=True))) == len(set(groups))
    assert np.ptp(np.bincount(folds)[1:]) < 20 and np.ptp(np.bincount(folds[400:])[1:]) <= 2


def test_each_sample_is_held_out_once_whatever_the_seed(doubled):
    parts = [Images(doubled, folds=3, fold=fold, seed=fold) for fold in (1, 2, 3)]
    everything = names(Images(doubled, val_fraction=0), "train")
    assert sorted(name for data in parts for name in names(data, "val")) == sorted(everything)
    assert all(names(data, "train") == everything - names(data, "val") for data in parts)


def test_a_model_is_scored_on_its_own_fold_and_on_no_other(doubled):
    on = Images(doubled, folds=3, fold=2)
    assert names(trained(Images(doubled, folds=3, fold=2), on), "test") == names(on, "val")
    with pytest.raises(stoker.ConfigError, match="are trained on"):
        trained(Images(doubled, folds=3, fold=1), on).check_untrained("test")


@pytest.mark.parametrize("dataset", sampled(["boxes", "detection", "masks", "siftflow"], "boxes", "masks"))
def test_the_folds_of_annotated_pictures_share_out_the_training_samples(dataset):
    first, second = (stoker.load(dataset, "dataset.folds=2", f"dataset.fold={fold}") for fold in (1, 2))
    assert names(first, "val") == names(second, "train") and names(second, "val") == names(first, "train")
    assert names(first, "val").isdisjoint(names(second, "val"))


@pytest.mark.full("takes several seconds")
def test_with_folds_ucf101_cuts_up_the_first_list_and_keeps_its_test_list():
    data = stoker.load("ucf101", "dataset.folds=4", "dataset.fold=4")
    official = stoker.load("ucf101")
    assert names(data, "train") | names(data, "val") == names(official, "train")
    assert names(data, "test") == names(official, "test")
    assert not set(data.source("train").groups()) & set(data.source("val").groups())
    with pytest.raises(stoker.ConfigError, match=r"dataset\.fold=4 .*dataset\.folds"):
        UCF101(fold=4)


@pytest.mark.parametrize(
    "options", [{"fold": 2}, {"folds": 1}, {"folds": 3, "fold": 0}, {"folds": 3, "val_fraction": 0.1}, {"folds": 41}]
)
def test_folds_that_cannot_be_are_refused(doubled, options):
    with pytest.raises(stoker.ConfigError, match=r"dataset\.folds"):
        Images(doubled, **options).source("val")
