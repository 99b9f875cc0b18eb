import re
from types import SimpleNamespace

import h5py
import numpy as np
import PIL.Image
import pytest
import torch

import stoker
from stoker.base import activity
from stoker.tasks.bench import profile, throughput, with_model
from stoker.tasks.bench.causes import causes
from stoker.tasks.bench.profile import Part
from stoker.tasks.bench.tuning import Setting, search
from tests import toy
from tests.commands import REPOSITORY
from tests.datamodules.shards.files import images, write_set

BRIEF = ("task=bench", "task.seconds=0.02")
CPU = torch.device("cpu")

HALF_PRECISION = """
import torch
from tests.toy import ToyModel

class Half(ToyModel):
    def loss(self, batch):
        assert self.network(batch["x"]).dtype == torch.bfloat16
        return super().loss(batch)
"""


class Clock:
    """Time that passes only when it is spent, so that the accounting can be checked exactly."""

    def __init__(self):
        self.now = 0.0
        self.module = SimpleNamespace(perf_counter=lambda: self.now, thread_time=lambda: self.now)

    def spend(self, ms):
        self.now += ms / 1e3


def test_each_part_is_charged_its_own_time_for_a_sample(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(profile, "time", clock.module)

    class Costly(stoker.Transform):
        def __init__(self, stage, ms, decoding_ms=0):
            self.stage, self.ms, self.decoding_ms = stage, ms, decoding_ms

        def __call__(self, sample, rng):
            with activity.within("decode"):
                clock.spend(self.decoding_ms)
            clock.spend(self.ms)
            return sample

    steps = {"last": Costly("device", 8), "first": Costly("sample", 1, 4), "middle": Costly("batch", 12)}
    usual = activity.current()
    parts = profile.profile(toy.Toy(size=8, batch_size=4, transforms={"train": steps}), "train", CPU, 0.1)
    expected = {"read": 0, "first": 1, "collate": 0, "middle": 3, "decode": 4, "transfer": 0, "last": 2}
    assert [part.name for part in parts] == list(expected)
    assert [part.ms for part in parts] == pytest.approx(list(expected.values()))
    assert [part.share for part in parts] == pytest.approx([ms / 10 for ms in expected.values()])
    assert activity.current() is usual


def test_a_profile_of_shards_goes_on_through_several_epochs(tmp_path):
    write_set(tmp_path, "parquet", {"train": [8, 8]})
    parts = profile.profile(images(tmp_path), "train", CPU, 0.05)
    assert {"read", "decode"} <= {part.name for part in parts if part.ms > 0}


def test_the_wait_is_what_the_loader_adds_to_a_step(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(throughput, "time", clock.module)

    class Slow(stoker.Transform):
        stage = "batch"

        def __call__(self, batch, rng):
            clock.spend(30)
            return batch

    feed = with_model._TimedBatches(
        toy.Toy(size=8, batch_size=4, num_workers=0, transforms={"train": [Slow()]}), CPU, 1
    )
    seen = []
    with pytest.raises(with_model._Finished):
        for batch in feed:
            seen.append(tuple(batch["index"].tolist()))
            clock.spend(10)
    expected = {"train_samples_per_s": 100, "held_batch_samples_per_s": 400, "wait_share": 0.75, "blocked_share": 0.75}
    assert feed.metrics() == pytest.approx(expected)
    assert len(set(seen[:12])) > 6 and len(set(seen[20:100])) == 1 and len(set(seen[-12:])) > 6


def test_tuning_takes_the_fewest_workers_that_are_as_fast_and_stops_when_more_do_not_help():
    def rate(setting):
        return {1: 10, 2: 20, 4: 39, 8: 40}.get(setting.num_workers, 30) * (1 if setting.mode == "threads" else 0.5)

    tuning = search(Setting(1, "threads"), ["threads", "processes"], 128, rate)
    assert (tuning.best.overrides, tuning.gain) == (["loader.num_workers=4", "loader.mode=threads"], 3.9)
    assert max(setting.num_workers for setting in tuning.rates) == 32


def test_no_workers_are_never_advised():
    tuning = search(Setting(0, "threads"), ["threads"], 2, lambda setting: 20 if setting.num_workers else 21)
    assert tuning.best == Setting(1, "threads")


def test_a_lucky_trial_is_not_advised():
    lucky = {Setting(4, "processes"): 50}
    tuning = search(Setting(2, "threads"), ["threads", "processes"], 2, lambda setting: lucky.pop(setting, 20))
    assert max(tuning.rates.values()) == 50
    assert (tuning.best, tuning.gain) == (Setting(2, "threads"), 1)


@pytest.mark.full("runs whole commands")
def test_the_printed_overrides_run_and_threads_are_not_tried_with_a_global_generator(cli):
    identity = "+dataset.transforms.train.same={_target_:torchvision.transforms.v2.Identity}"
    run = cli(*toy.ARGUMENTS, *BRIEF, identity, "task.tune=true")
    found = run.result["bench"]
    assert {trial["mode"] for trial in found["trials"]} == {"processes"}
    assert " ".join(found["overrides"]) in run.output
    assert run.metrics["tuning_gain"] >= 1
    cli(*toy.ARGUMENTS, *BRIEF, identity, *found["overrides"])


def test_training_honours_the_precision_and_leaves_no_checkpoint(cli, tmp_path):
    (tmp_path / "half.py").write_text(HALF_PRECISION)
    model = ("plugins=[tests.toy,half.py]", "model._target_=half.Half", "trainer.precision=bf16-mixed")
    plateau = "model.scheduler._target_=torch.optim.lr_scheduler.ReduceLROnPlateau"
    unused = ("~model.scheduler.step_size", "~model.scheduler.gamma", "trainer.devices=2", "trainer.max_steps=1")
    saver = "+trainer.callbacks=[{_target_:pytorch_lightning.callbacks.ModelCheckpoint,every_n_train_steps:1}]"
    run = cli(*toy.ARGUMENTS, *BRIEF, *model, plateau, *unused, saver, "task.with_model=true")
    assert "one of 2 ranks" in run.output
    assert not list(tmp_path.rglob("*.ckpt")) and not list(tmp_path.rglob("metrics.csv"))
    assert "needs split=train" in cli.error(*toy.ARGUMENTS, *BRIEF, "task.with_model=true", "task.split=test")


@pytest.mark.parametrize(
    ("storage", "expected"),
    [
        ({}, None),
        ({"chunks": (10, 16)}, None),
        ({"chunks": (10, 16), "compression": "gzip"}, "more worker processes help and threads do not"),
        ({"chunks": (1000, 16), "compression": "gzip"}, "chunks of 1,000 rows, and a sample has about 10, so each"),
    ],
)
def test_hdf5_chunks_far_larger_than_a_sequence_are_named(tmp_path, storage, expected):
    with h5py.File(tmp_path / "my data.h5", "w") as file:
        file.create_dataset("data", data=np.ones((1000, 16), np.float32), **storage)
        file["labels"], file["seq"] = np.arange(1000) % 2, np.arange(1000) // 10
    found = causes(stoker.load("sequential", f"dataset.root={tmp_path / 'my data.h5'}"), "train", [], 2)
    assert len(found) == bool(expected)
    assert all(expected in cause and "my data.h5' NEW.h5" in cause for cause in found)


def test_chunks_of_many_images_features_are_named(tmp_path):
    demo = stoker.load("visdial")
    with h5py.File(demo.root / "data_img.h5") as stored, h5py.File(tmp_path / "features.h5", "w") as file:
        for name, field in stored.items():
            file.create_dataset(name, data=field[()], chunks=field.shape)
    assert demo.source("train").advice() == []
    (cause,) = stoker.load("visdial", f"dataset.features={tmp_path / 'features.h5'}").source("train").advice()
    assert "features.h5 has HDF5 chunks" in cause


@pytest.mark.parametrize(
    ("part", "options", "expected"),
    [
        (("decode", "source", 9, 9, 0.9), {}, "dataset.cache=true"),
        (("decode", "source", 9, 9, 0.9), {"cache": True}, None),
        (("decode", "source", 9, 9, 0.1), {}, None),
        (("read", "source", 9, 1, 0.9), {}, "the storage is slow"),
        (("blur", "sample", 9, 9, 0.5), {}, "The step blur takes 50%"),
        (("read", "source", 9, 9, 0.9), {"num_workers": 0}, "fetches nothing ahead"),
        (("read", "source", 9, 9, 0.9), {"num_workers": 16}, "far more than the 2 CPU"),
        (("read", "source", 9, 9, 0.9), {"order": "shuffle"}, "loader.order=by_length"),
    ],
)
def test_a_cause_is_named_only_where_it_shows(part, options, expected):
    found = causes(toy.Toy(**{"order": "by_length", **options}), "train", [Part(*part, "")], 2)
    assert [expected in cause for cause in found] == [True] * bool(expected)


@pytest.mark.full("runs whole commands")
def test_a_bench_gives_a_table_a_chart_and_the_metrics_of_the_manual(cli):
    plain = cli("dataset=siftflow", "task=bench", "task.seconds=0.02", "dataset.cache=false")
    full = cli("dataset=sequential", "task=bench", "task.seconds=0.02", "task.with_model=true", "task.tune=true")
    parts = [part["name"] for part in plain.result["bench"]["parts"]]
    assert parts == [
        *("read", "random_stretch", "random_crop", "hflip"),
        *("collate", "decode", "render", "transfer", "normalize"),
    ]
    assert re.search(r"render +[\d.]+ +[\d.]+% +the pixel work of the fused steps", plain.output)
    page = (REPOSITORY / "docs/reference/tasks.md").read_text()
    assert set(re.findall(r"`(\w+_(?:s|mb|share|gain|p\d\d))`", page)) == set(full.metrics)
    assert (
        PIL.Image.open(plain.folder / "bench.png").height > PIL.Image.open(full.folder / "bench.png").height
    )  # more parts


def test_several_threads_are_a_cause():
    (cause,) = causes(toy.Toy(order="by_length", mode="threads", num_workers=2), "train", [], 2)
    assert "share the GIL" in cause
