"""The promises that hold for all data sets, on their demo data."""

import itertools
import pickle

import pytest
import torch

import stoker
from stoker.engine.sampler import TrainSampler
from tests.batches import assert_identical
from tests.commands import DATASETS
from tests.lightning.test_resume import callback, last
from tests.marks import sampled

SMALL = {
    "images": ["dataset.transforms.train.random_resized_crop.size=32"],
    "ucf101": ["dataset.transforms.train.clip.length=4"],
    "detection": ["dataset.transforms.train.random_scale.scales=[[96,128],[120,160]]"],
}


def first_batches(data):
    batches = [list(itertools.islice(data.batches(split, 1), count)) for split, count in (("train", 3), ("val", 1))]
    data.close()
    return batches


def load(dataset, *overrides):
    return stoker.load(dataset, *SMALL.get(dataset, []), "loader.batch_size=2", *overrides)


@pytest.mark.parametrize("dataset", DATASETS)
def test_batches_are_identical_for_any_workers(dataset):
    data = load(dataset, "loader.num_workers=0")
    expected = first_batches(data)
    for mode, count in (("threads", 1), ("threads", 3), ("processes", 2)):
        data.configure(mode=mode, num_workers=count, start_method="fork")
        assert_identical(first_batches(data), expected)


@pytest.mark.parametrize("dataset", DATASETS)
def test_batches_are_identical_in_a_worker_that_was_not_forked_from_the_loader(dataset):
    """The fork server stands in for spawn, whose imports are slow: it too gets everything by pickle."""
    data = load(dataset, "loader.mode=processes", "loader.num_workers=1", "loader.start_method=forkserver")
    from_worker = first_batches(data)
    data.configure(num_workers=0)
    assert_identical(from_worker, first_batches(data))
    assert len(pickle.dumps(data.fetcher("train"))) < 1_000_000


@pytest.mark.full("starts Python again")
def test_batches_are_identical_in_a_spawned_worker():
    data = load("ucf101", "loader.mode=processes", "loader.num_workers=1", "loader.start_method=spawn")
    assert_identical(next(data.batches()), next(load("ucf101").batches()))


@pytest.mark.parametrize("dataset", ["ucf101", "siftflow", "detection"])
def test_batches_are_identical_with_no_cache_a_cold_one_and_a_warm_one(dataset, tmp_path):
    place = f"dataset.root={load(dataset).root}", f"cache.dir={tmp_path}", "loader.num_workers=0"
    plain, cold, warm = (first_batches(load(dataset, *place, f"dataset.cache={on}")) for on in (False, True, True))
    assert list(tmp_path.glob("media/??/*"))
    assert_identical([cold, warm], [plain, plain])


def without_padding(value):
    """A row's values, so that rows from batches of different widths compare."""
    if isinstance(value, dict | list):
        return [without_padding(part) for part in (value.values() if isinstance(value, dict) else value)]
    return value[value != 0] if isinstance(value, torch.Tensor) else value


def row_of(batch, row):
    return {
        key: [row_of(view, row) for view in value] if key == "views" else value[row] for key, value in batch.items()
    }


@pytest.mark.parametrize("dataset", DATASETS)
def test_a_global_batch_has_the_same_augmented_samples_on_1_2_and_4_ranks(dataset):
    data = load(
        dataset, "loader.num_workers=0", *(["~dataset.transforms.train.normalize"] if dataset == "detection" else [])
    )

    def step(ranks):
        samplers = (TrainSampler(len(data.source("train")), 4 // ranks, rank, ranks) for rank in range(ranks))
        batches = [data.batch("train", next(sampler.jobs(2, 1)).indices, epoch=2) for sampler in samplers]
        for batch in batches:
            if "gt_labels" in batch:
                batch["gt_labels"] += 1  # padded with -1
        return {
            int(i): without_padding(row_of(batch, row)) for batch in batches for row, i in enumerate(batch["index"])
        }

    assert_identical([step(2), step(4)], [step(1)] * 2)


@pytest.mark.usefixtures("without_workers")
@pytest.mark.parametrize("dataset", sampled(DATASETS, "images"))
def test_a_resumed_run_ends_with_the_same_weights(cli, dataset):
    limits = "loader.batch_size=2", "trainer.limit_train_batches=2", "trainer.limit_val_batches=1"
    saver = callback("ModelCheckpoint", "dirpath:steps,filename:'{step}',every_n_train_steps:1,save_top_k:-1")
    unbroken = cli(f"dataset={dataset}", *SMALL.get(dataset, []), *limits, saver, "trainer.max_steps=3")
    resumed = cli(f"resume={unbroken.folder}", "ckpt=steps/step=1.ckpt", "~trainer.callbacks", "hydra.run.dir=resumed")
    assert "Training from step 1" in resumed.output
    assert_identical(last(resumed)["state_dict"], last(unbroken)["state_dict"])


@pytest.mark.usefixtures("without_workers")
@pytest.mark.parametrize("dataset", sampled(DATASETS, "detection"))
def test_the_demo_data_passes_the_check(cli, dataset):
    run = cli(
        f"dataset={dataset}", *SMALL.get(dataset, []), "task=check", "task.repeat_samples=2", "task.seek_videos=2"
    )
    assert run.metrics == {"bad_files": 0, "leaks": 0, "unrepeatable_steps": 0}
