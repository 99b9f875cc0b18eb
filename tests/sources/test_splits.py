"""No sample that a model was trained on is scored, and no other is refused."""

import io
import shutil

import h5py
import numpy as np
import pytest
import torch

import stoker
from stoker.sources import record
from tests.toy import Toy

TRAINED = "are trained on"
UNKNOWN = "is of an earlier release"


class Files(stoker.Source):
    def __init__(self, root, names):
        self.root, self.names = root, names

    def __len__(self):
        return len(self.names)

    def __getitem__(self, index):
        return {}

    def name(self, index):
        return self.names[index]

    def file(self, index):
        return str(self.root / self.names[index])

    def groups(self):
        return np.array([name.partition("@")[2] for name in self.names]) if "@" in self.names[0] else None


class Folder(stoker.DataModule):
    """All of a folder, of which a fifth is held out, or else the files that `lists` has for each split."""

    def __init__(self, root, lists=None, **options):
        super().__init__(root, **options)
        self.lists = lists

    def splits(self):
        return list(self.lists or ["train"])

    def default_val_fraction(self):
        return 0 if self.lists else 0.2

    def open(self, split):
        found = sorted(str(file.relative_to(self.root)) for file in self.root.rglob("*.*"))
        return Files(self.root, self.lists[split] if self.lists else found)


def write(root, names, content="first"):
    """Files of one size, so that only their bytes tell them apart."""
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{content} {name}".ljust(40))
    return root


def saved(data, release="today"):
    torch.save(data.state_dict(), file := io.BytesIO())
    state = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    return {key: value for key, value in state.items() if key != "samples" or release == "today"}


def contents(data, split):
    source = data.source(split)
    return {stoker.read_text(source.file(index)) for index in range(len(source))}


def evaluating(data, state):
    data.load_state_dict(state)
    return data


def scored(data, state=None, split="test"):
    (evaluating(data, state) if state else data).check_untrained(split)
    return contents(data, split)


def refused(data, state=None, split="test", reason=TRAINED):
    with pytest.raises(stoker.ConfigError, match=f"(?s){reason}.*score_trained=true"):
        scored(data, state, split)
    data.score_trained = True
    return scored(data, None, split)


NAMES = [f"{folder}/{number}.dat" for folder in "ab" for number in range(30)]
FOLDS = [{"train": NAMES[:40], "test": NAMES[40:]}, {"train": NAMES[20:], "test": NAMES[:20]}]


@pytest.fixture
def root(tmp_path):
    return write(tmp_path / "data", NAMES)


@pytest.fixture(params=[2000, 8], ids=["small", "large"])
def is_large(request, monkeypatch):
    """A large data set has checksums of only some samples."""
    monkeypatch.setattr(record, "CHECKSUMS", request.param)
    return request.param < len(NAMES)


def test_held_out_samples_are_not_trained_on_and_do_not_follow_the_seed(root):
    val = contents(Folder(root), "val")
    assert len(val) == 12 and val == contents(Folder(root, seed=1), "val") == contents(Folder(root), "test")
    assert len(contents(Folder(root), "train") | val) == 60


@pytest.mark.parametrize("split", ["val", "test"])
def test_a_file_in_two_lists_is_not_scored(root, split):
    data = Folder(root, {"train": NAMES[:41], split: NAMES[40:]})
    with pytest.raises(stoker.ConfigError, match=rf"1 of the 20 samples of the {split} split.*b/10\.dat"):
        getattr(data, f"{split}_dataloader")()
    assert len(refused(data, split=split)) == 20
    assert len(refused(Folder(root, data.lists), saved(data), split)) == 20


def test_a_group_on_both_sides_is_not_scored(tmp_path):
    lists = {"train": ["1.dat@ann", "2.dat@bob"], "val": ["3.dat@cy"], "test": ["4.dat@bob"]}
    root = write(tmp_path, [name for names in lists.values() for name in names])
    assert scored(Folder(root, lists), split="val")
    assert refused(Folder(root, lists)) and refused(Folder(root, lists), saved(Folder(root, lists)))


def test_equal_names_in_two_splits_are_no_fault(tmp_path):
    class InOneFile(Toy):
        def open(self, split):
            source = super().open(split)
            source.file = lambda _: __file__
            return source

    for kind in (Toy, InOneFile):
        kind(size=11).check_untrained("test")
        evaluating(kind(size=11, test_size=12), saved(kind(size=11))).check_untrained("test")


@pytest.mark.parametrize("release", ["today", "earlier"])
@pytest.mark.parametrize("moves", [False, True])
def test_the_runs_own_fold_is_scored_and_another_is_not(root, release, moves, is_large):
    state = saved(Folder(root, FOLDS[0]), release)
    root = root.rename(root.with_name("moved")) if moves else root
    assert len(scored(Folder(root, FOLDS[0]), state)) == 20
    assert len(refused(Folder(root, FOLDS[1]), state, reason=TRAINED if release == "today" else UNKNOWN)) == 20


@pytest.mark.parametrize("release", ["today", "earlier"])
def test_holding_out_more_than_training_did_is_refused(root, release, is_large):
    state, held = saved(Folder(root), release), contents(Folder(root), "val")
    assert scored(Folder(root), state) == held == scored(Folder(root, val_fraction=0.2), state)
    assert len(smaller := scored(Folder(root, val_fraction=0.1), state)) == 6 and smaller < held
    assert len(refused(Folder(root, val_fraction=0.5), state)) == 30
    assert len(refused(Folder(root, val_fraction=0), state)) == 60
    assert refused(Folder(root, FOLDS[0], val_fraction=0.5), saved(Folder(root, FOLDS[0]), release), "val")


def test_a_model_that_was_trained_on_everything_has_nothing_to_be_scored_on(root):
    assert len(refused(Folder(root, val_fraction=0), saved(Folder(root, val_fraction=0)))) == 60


@pytest.mark.parametrize("moves", [False, True])
def test_of_a_changed_folder_the_untrained_files_are_scored(root, moves, is_large):
    data = Folder(root)
    state, held, trained = saved(data), contents(data, "val"), [data.source("train").name(i) for i in range(48)]
    root = root.rename(root.with_name("moved")) if moves else root
    write(root, new := [f"a/new{number}.dat" for number in range(15)])
    added = {stoker.read_text(root / name) for name in new}
    assert contents(Folder(root), "val") - held - added, "the rule alone would hold out trained files"
    assert scored(Folder(root), state) == held | added

    (root / trained[0]).unlink()
    for number, name in enumerate(trained[1:12]):
        (root / name).rename(root / f"b/renamed{number}.dat")
    # Without a checksum of each, a new file may be one of those that have gone.
    assert scored(Folder(root), state) == (held if is_large else held | added)


def test_a_trained_file_that_was_moved_into_the_test_split_is_not_scored(root, is_large):
    state = saved(Folder(root, FOLDS[0]))
    for name in NAMES[:10]:
        (root / name).rename(root / "moved.dat")
        lists = {"train": [own for own in FOLDS[0]["train"] if own != name], "test": [*FOLDS[0]["test"], "moved.dat"]}
        assert refused(Folder(root, lists), state) and refused(Folder(root, {"test": lists["test"]}), state)
        (root / "moved.dat").rename(root / name)
    write(root, ["moved.dat"])
    assert len(scored(Folder(root, lists | {"train": FOLDS[0]["train"]}), state)) == 21


def test_files_that_were_dealt_anew_under_the_same_names_are_found(root):
    state = saved(Folder(root, FOLDS[0]))
    shutil.copyfile(root / NAMES[0], root / NAMES[-1])
    assert refused(Folder(root, FOLDS[0]), state)


def test_the_training_folder_is_not_scored_as_other_data(root, is_large):
    state = saved(Folder(root, {"train": NAMES[:30], "test": NAMES[30:]}))
    assert len(refused(Folder(root / "a"), state)) == 30
    assert len(scored(Folder(root / "b"), state)) == 30


def test_other_data_with_the_same_names_and_sizes_is_scored_whole(root, tmp_path, is_large):
    other = write(tmp_path / "other", NAMES, "other")
    assert len(scored(Folder(other), saved(Folder(root)))) == 60
    assert len(scored(Folder(other, FOLDS[1]), saved(Folder(root, FOLDS[0])))) == 20


def test_blank_files_are_no_evidence(root, tmp_path):
    other = write(tmp_path / "other", ["a/x.dat", "b/y.dat"])
    for file in (root / NAMES[0], root / NAMES[-1], other / "a/x.dat"):
        file.write_text("")
    assert len(scored(Folder(other), saved(Folder(root, FOLDS[0])))) == 2


def test_a_copy_in_val_and_test_from_the_start_is_not_taken_for_a_moved_file(root):
    shutil.copyfile(root / NAMES[20], root / NAMES[-1])
    lists = {"train": NAMES[:20], "val": NAMES[20:40], "test": NAMES[40:]}
    state = saved(Folder(root, lists))
    assert not evaluating(Folder(root, lists), state).was_validated_on("test")
    assert evaluating(Folder(root, lists | {"test": NAMES[39:]}), state).was_validated_on("test")


def test_one_trained_file_is_found_among_others_with_the_same_names(root, tmp_path):
    other = write(tmp_path / "other", NAMES, "other")
    shutil.copyfile(root / NAMES[0], other / NAMES[0])
    assert refused(Folder(other, FOLDS[1]), saved(Folder(root, FOLDS[0])), reason="1 of the 20")


def test_files_that_begin_alike_are_told_apart(tmp_path):
    for name in "ab":
        (tmp_path / name).write_bytes(bytes(100_000) + name.encode() + bytes(100_000))
    assert Files(tmp_path, "ab").checksum(0) != Files(tmp_path, "ab").checksum(1)


def test_a_checksum_has_what_a_name_adds_to_its_file_and_not_the_files_name(root):
    def checksum(file, name):
        source = Files(root, [name])
        source.file = lambda _: root / file
        return source.checksum(0)

    shutil.copyfile(root / "a/1.dat", root / "b/2.dat")
    assert checksum("a/1.dat", "a/1.dat") == checksum("b/2.dat", "b/2.dat") == checksum("b/2.dat", "2")
    assert checksum("a/1.dat", "a/1.dat#t=0,1") == checksum("b/2.dat", "2.dat#t=0,1")
    assert checksum("a/1.dat", "a/1.dat#t=0,1") != checksum("a/1.dat", "a/1.dat#t=1,2")


def test_files_without_labels_are_all_predicted(root):
    data = Folder(root)
    data.has_labels = lambda _: False
    assert len(evaluating(data, saved(Folder(root))).source("test")) == 60


def test_a_few_trained_files_do_not_make_other_data_the_runs_own(root):
    data = Folder(root)
    state, names = saved(data), [data.source(split).name(0) for split in ("train", "val")]
    assert len(refused(Folder(root, {"train": names}, val_fraction=0.2), state)) == 2


def test_an_earlier_releases_checkpoint_is_not_scored_on_changed_files(root):
    state = saved(Folder(root), "earlier")
    write(root, ["a/new.dat"])
    assert len(refused(Folder(root), state, reason=UNKNOWN)) == 12
    assert len(refused(Folder(root / "a"), state, reason=UNKNOWN)) == 31
    assert len(scored(Folder(root / "a", {"test": ["new.dat"]}), state)) == 1
    (data := Folder(root)).fine_tune_from(state)
    assert refused(data, split="val", reason=UNKNOWN)


def test_samples_that_are_only_numbered_cannot_be_told_once_they_change():
    state = saved(Toy(val_fraction=0.25))
    evaluating(Toy(val_fraction=0.25), state).check_untrained("val")
    with pytest.raises(stoker.ConfigError, match=TRAINED):
        evaluating(Toy(val_fraction=0.25, size=23), state).check_untrained("val")


def test_sequences_are_known_by_their_frames(tmp_path):
    frames = np.random.default_rng(0).normal(size=(60, 8, 4))

    def sequential(name, chosen):
        with h5py.File(tmp_path / name, "w") as file:
            file["data"], file["labels"] = frames[chosen].reshape(-1, 4), np.arange(len(chosen) * 8) % 2
            file["seq"] = np.arange(len(chosen)).repeat(8) % 7
        return stoker.load("sequential", f"dataset.root={tmp_path / name}")

    def tested(data):
        evaluating(data, state).check_untrained("test")
        return data.source("test").groups().tolist()

    data = sequential("first.h5", np.arange(30))
    state, held = saved(data), data.source("val").groups().tolist()
    assert tested(sequential("longer.h5", np.arange(33))) == [*held, 30, 31, 32]
    assert tested(sequential("other.h5", np.arange(30, 60))) == list(range(30))


def test_what_the_starting_weights_were_trained_on_is_not_scored_either(root):
    def fine_tuned(data, state):
        data.fine_tune_from(state)
        return data

    first = saved(Folder(root, FOLDS[0]))
    assert refused(fine_tuned(Folder(root, FOLDS[1]), first), split="val")
    assert refused(Folder(root, FOLDS[1]), saved(fine_tuned(Folder(root, FOLDS[1]), first)))
    assert len(saved(fine_tuned(Folder(root, FOLDS[0]), first))["samples"]) == 1

    first, held = saved(Folder(root)), contents(Folder(root), "val")
    data, resumed = fine_tuned(Folder(root, val_fraction=0.5), first), Folder(root, val_fraction=0.5)
    resumed.keep_split_of(saved(data))
    assert scored(data, split="val") == held == scored(resumed, split="val")


def test_val_is_test_where_it_stands_in_for_it_or_shares_a_file_with_it(root):
    assert Folder(root, FOLDS[0]).val_is_test()
    assert Folder(root, FOLDS[0] | {"val": NAMES[-1:]}).val_is_test()
    assert not Folder(root, FOLDS[0], val_fraction=0.1).val_is_test()
    assert not Folder(root, {"train": NAMES[:20], "val": NAMES[20:40], "test": NAMES[40:]}).val_is_test()
    assert not Folder(root).val_is_test()


def test_training_needs_no_test_split_that_opens(root):
    assert saved(Folder(root, {"train": NAMES[:20], "val": NAMES[20:], "test": None}))["samples"]


def test_a_record_takes_eight_bytes_a_sample_and_reads_a_bounded_number(monkeypatch):
    read = []
    monkeypatch.setattr(stoker.Source, "checksum", lambda _, index: read.append(index) or index)
    state = Toy(size=20_000).state_dict()
    torch.save(state, file := io.BytesIO())
    assert len(read) == record.CHECKSUMS + 22 and len(file.getvalue()) < 8 * (20_000 + record.CHECKSUMS) + 8000


def test_a_large_splits_keys_are_made_once_for_each_state_of_its_files(root, tmp_path, monkeypatch):
    monkeypatch.setattr(record, "_MOST_UNCACHED_KEYS", 10)
    assert scored(Folder(root, FOLDS[0], cache_dir=tmp_path / "cache"))
    assert refused(Folder(root, FOLDS[0] | {"test": [NAMES[40], NAMES[0], *NAMES[42:]]}, cache_dir=tmp_path / "cache"))
    monkeypatch.delattr(record.SampleHashes, "_make_keys")
    assert saved(Folder(root, FOLDS[0], cache_dir=tmp_path / "cache"))["samples"]


def test_facts_that_need_a_split_which_needs_the_facts_are_explained():
    class Circular(Toy):
        def describe(self):
            return {"classes": ["a"], "trained_on": len(self.without_held_out(np.ones(22)))}

        def open(self, split):
            assert self.info.classes
            return super().open(split)

    with pytest.raises(stoker.ConfigError, match=r"open\(\) cannot read self\.info"):
        Circular(val_fraction=0.2).source("train")


def test_the_default_fingerprint_sees_the_sizes_of_the_samples_files(root):
    before = Folder(root).source("train").fingerprint()
    (root / NAMES[3]).write_text("three")
    assert Folder(root).source("train").fingerprint() != before
