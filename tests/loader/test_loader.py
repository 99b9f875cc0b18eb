"""`stoker.Loader` in the place of `DataLoader`, in a plain loop."""

import collections
import io
import itertools
import subprocess
import sys
import time

import numpy as np
import PIL.Image
import pytest
import torch
import torchvision
from torch.utils import data as torch_data
from torchvision.transforms import v2

import stoker
from stoker.plugins.geometry import HorizontalFlip, RandomResizedCrop, Resize
from tests.batches import assert_identical
from tests.marks import sampled

Pair = collections.namedtuple("Pair", "x y")

ITEMS = {
    "number": lambda i: i,
    "float": lambda i: i / 3,
    "text": lambda i: f"n{i}",
    "tensor": lambda i: torch.full((2, 3), i / 7),
    "array": lambda i: np.full(20_000, i, np.int16),
    "numpy scalars": lambda i: (np.float32(i), np.int8(i), np.bool_(i % 2), np.array(i / 2)),
    "tuple": lambda i: (torch.tensor([i]), i, f"n{i}", i % 2 == 0),
    "list": lambda i: [i, i + 1, i + 2],
    "named tuple": lambda i: Pair(torch.tensor(i), [0.5, i]),
    "dict": lambda i: {"index": -i, "deep": {"pair": Pair(i, "a"), "list": [torch.ones(2), {"k": b"b"}]}, 3: 1.0},
    "ordered dict": lambda i: collections.OrderedDict(b=i, a=torch.ones(1, dtype=torch.bfloat16)),
}


def described(value):
    """With the types of all containers, which `assert_identical` passes over."""
    if isinstance(value, dict):
        return type(value), list(value), list(map(described, value.values()))
    return (type(value), list(map(described, value))) if isinstance(value, list | tuple) else value


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("kind", ITEMS)
def test_with_no_steps_batches_equal_torchs(kind, workers):
    dataset = [ITEMS[kind](index) for index in range(7)]
    with stoker.Loader(dataset, batch_size=3, num_workers=workers) as loader:
        assert len(loader) == 3
        assert_identical(described(list(loader)), described(list(torch_data.DataLoader(dataset, 3))))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for number in range(10):
        (root / "ab"[number % 2]).mkdir(exist_ok=True)
        pixels = rng.integers(256, size=(20 + number, 30, 3), dtype=np.uint8)
        PIL.Image.fromarray(pixels).save(root / "ab"[number % 2] / f"{number}.png")
    return root


def test_an_image_folder_with_its_own_transform_equals_torchs(folder):
    dataset = torchvision.datasets.ImageFolder(folder, v2.Compose([v2.ToImage(), v2.Resize((8, 8))]))
    assert_identical(list(stoker.Loader(dataset, batch_size=4, fuse=False)), list(torch_data.DataLoader(dataset, 4)))


def test_steps_give_the_same_batches_from_pillow_as_from_unread_files(folder):
    def epochs(workers, **options):
        dataset = torchvision.datasets.ImageFolder(folder, **options)
        with stoker.Loader(
            dataset, [RandomResizedCrop(16), HorizontalFlip()], 4, True, num_workers=workers, seed=0
        ) as loader:
            return [list(loader), list(loader)]

    first, second = epochs(0)
    assert (first[0][0].shape, first[0][0].dtype) == ((4, 3, 16, 16), torch.uint8)
    assert not torch.equal(first[0][0], second[0][0])
    assert_identical(epochs(2, loader=stoker.Image.open), [first, second])


def test_voc_segmentation_works_as_it_is(tmp_path):
    root = tmp_path / "VOCdevkit/VOC2012"
    for name in ("JPEGImages", "SegmentationClass", "ImageSets/Segmentation"):
        (root / name).mkdir(parents=True)
    labels = np.zeros((40, 60), np.uint8)
    labels[:, :20] = 15
    PIL.Image.fromarray(labels * 17).convert("RGB").save(root / "JPEGImages/a.jpg")
    mask = PIL.Image.fromarray(labels)
    mask.putpalette(bytes(range(256))[::-1] * 3)
    mask.save(root / "SegmentationClass/a.png")
    (root / "ImageSets/Segmentation/train.txt").write_text("a\n" * 8)
    dataset = torchvision.datasets.VOCSegmentation(tmp_path)
    ((images, masks),) = stoker.Loader(dataset, [Resize((20, 30)), HorizontalFlip()], 8)
    assert set(masks[:, 0, 0].tolist()) == {0, 15}
    assert torch.equal(images[:, 0] > 127, masks == 15)


def test_a_hugging_face_data_set_works_as_it_is(folder):
    datasets = pytest.importorskip("datasets")
    table = datasets.Dataset.from_dict({"text": list("abcde"), "ids": [[n, n] for n in range(5)], "y": range(5)})
    for dataset in (table, table.with_format("torch")):
        assert_identical(list(stoker.Loader(dataset, batch_size=2)), list(torch_data.DataLoader(dataset, 2)))
    files = datasets.Dataset.from_dict({"image": sorted(map(str, folder.rglob("*.png")))})
    (batch,) = stoker.Loader(files.cast_column("image", datasets.Image()), [Resize((8, 8))], 10)
    assert_identical(
        batch, {"image": next(iter(stoker.Loader(torchvision.datasets.ImageFolder(folder), [Resize((8, 8))], 10)))[0]}
    )


@pytest.mark.parametrize(
    "options",
    [
        {"sampler": [4, 4, 0, 6, 1], "batch_size": 2},
        {"sampler": range(7), "batch_size": 3, "drop_last": True},
        {"batch_sampler": [[3], [0, 1, 2], [3, 3]]},
        {"sampler": torch_data.DistributedSampler(range(7), 2, 1), "batch_size": 2},
        {"batch_size": 3, "drop_last": True},
        {"batch_size": 3, "collate_fn": lambda rows: {"rows": rows, "count": len(rows)}},
    ],
)
def test_torchs_arguments_mean_the_same(options):
    ours, theirs = stoker.Loader(range(10, 17), **options), torch_data.DataLoader(range(10, 17), **options)
    assert len(ours) == len(theirs)
    assert_identical(list(ours), list(theirs))


def test_a_collate_fn_runs_between_the_sample_and_the_device_steps(folder):
    def collate(rows):
        return {"pictures": torch.stack([picture for picture, _ in rows])}

    dataset, steps = torchvision.datasets.ImageFolder(folder), [Resize((8, 8)), stoker.plugins.normalize.Normalize(9)]
    (batch,), ((expected, _),) = (stoker.Loader(dataset, steps, 10, collate_fn=own) for own in (collate, None))
    assert_identical(batch, {"pictures": expected})


def test_an_empty_data_set_has_no_batches():
    for shuffle in (False, True):
        loader = stoker.Loader([], shuffle=shuffle)
        assert (len(loader), list(loader)) == (0, [])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"dataset": iter([1])}, "needs a data set with __getitem__"),
        ({"dataset": {"train": [1]}}, "one split's Dataset"),
        ({"steps": [HorizontalFlip]}, "expected step objects"),
        ({"steps": [torchvision.transforms.CenterCrop(2)]}, "torchvision.transforms.v2"),
        ({"batch_size": 2.5}, "loader.batch_size: got 2.5"),
        ({"sampler": [0], "shuffle": True}, "decides the order"),
        ({"batch_sampler": [[0]], "batch_size": 2}, "makes the batches"),
        ({"batch_sampler": [1]}, "expected a list of indices"),
        ({"rank": 2, "world_size": 2}, "expected 0 to 1"),
        ({"rank": 0, "world_size": 2, "shard": False}, "leave out rank"),
        ({"worker_init_fn": print, "num_workers": 1, "mode": "threads"}, "needs worker processes"),
        ({"order": "balanced"}, "needs samples with classes"),
        ({"order": "by_length"}, "needs samples with lengths"),
    ],
)
def test_what_cannot_be_done_is_refused(arguments, message):
    with pytest.raises(stoker.ConfigError, match=message):
        list(stoker.Loader(**{"dataset": [1], **arguments}))


class Noisy:
    def __len__(self):
        return 20

    def __getitem__(self, index):
        return index, torch.rand(2)


ORDERS = {
    "shuffle": lambda: {"shuffle": True, "batch_size": 4},
    "file": lambda: {"batch_size": 4},
    "weighted": lambda: {"sampler": torch_data.WeightedRandomSampler(range(1, 21), 20), "batch_size": 4},
    "generator": lambda: {"sampler": torch_data.RandomSampler(Noisy(), generator=torch.Generator()), "batch_size": 4},
    "batches": lambda: {"batch_sampler": torch_data.BatchSampler(torch_data.RandomSampler(Noisy()), 4, False)},
}


@pytest.mark.parametrize("taken", sampled([0, 2, 5, 7], 7))
@pytest.mark.parametrize("order", ORDERS)
def test_the_state_goes_on_at_the_next_unseen_batch(order, taken):
    def batches(loader):
        return itertools.chain.from_iterable(itertools.repeat(loader))

    def made(workers, seed=0):
        torch.manual_seed(seed)
        loader = stoker.Loader(Noisy(), num_workers=workers, **ORDERS[order]())
        assert loader.seed
        return loader

    expected = list(itertools.islice(batches(made(0)), 15))
    with made(2) as first, made(1, seed=1) as second:
        seen = list(itertools.islice(batches(first), taken))
        torch.save(first.state_dict(), file := io.BytesIO())
        second.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
        assert_identical(seen + list(itertools.islice(batches(second), 15 - taken)), expected)
    assert len({tuple(noise) for _, rows in expected for noise in rows.tolist()}) == 60


def test_set_epoch_chooses_and_keeps_a_loaded_position():
    loader = stoker.Loader(Noisy(), batch_size=4, shuffle=True, num_workers=0)
    epochs = [list(loader) for _ in range(3)]
    loader.set_epoch(1)
    assert_identical(list(itertools.islice(loader, 2)), epochs[1][:2])
    loader.load_state_dict(loader.state_dict())
    loader.set_epoch(1)
    assert_identical([*loader, *loader], epochs[1][2:] + epochs[2])


def test_another_order_is_refused_in_mid_epoch():
    loader = stoker.Loader(Noisy(), batch_size=4, shuffle=True, num_workers=0, seed=0)
    next(iter(loader))
    with pytest.raises(stoker.ConfigError, match="seed was 0 and is now 1"):
        stoker.Loader(Noisy(), batch_size=4, shuffle=True, seed=1).load_state_dict(loader.state_dict())


def test_a_datamodules_training_loader_resumes_without_a_trainer():
    from tests.toy import Toy

    first, second = (Toy(size=20, batch_size=4, num_workers=0).train_dataloader() for _ in range(2))
    expected = list(Toy(size=20, batch_size=4, num_workers=0).batches())
    assert_identical(list(itertools.islice(first, 2)), expected[:2])
    second.load_state_dict(first.state_dict())
    assert_identical(list(second), expected[2:])


@pytest.mark.parametrize("order", ["shuffle", "weighted"])
def test_ranks_share_the_batches_of_one(order):
    def rows(rank, ranks):
        options = ORDERS[order]() | {"batch_size": 4 // ranks}
        loader = stoker.Loader(Noisy(), rank=rank, world_size=ranks, num_workers=0, **options)
        return [list(zip(indices.tolist(), noise.tolist(), strict=True)) for indices, noise in loader]

    shared = [sorted(left + right) for left, right in zip(rows(0, 2), rows(1, 2), strict=True)]
    assert shared == list(map(sorted, rows(0, 1)))


def test_balanced_order_draws_each_class_alike():
    class Skewed(list):
        targets = (0,) * 16 + (1,) * 2

    (drawn,) = stoker.Loader(Skewed(range(18)), batch_size=18, order="balanced")
    assert len({index for index in drawn.tolist() if index < 16}) == 9
    assert sorted(collections.Counter(drawn[drawn >= 16].tolist()).values()) == [4, 5]


@pytest.mark.parametrize("opener", [{}, {"loader": stoker.Image.open}], ids=["pillow", "stoker"])
def test_a_bad_file_is_named_or_skipped(folder, tmp_path, opener):
    dataset = torchvision.datasets.ImageFolder(folder, **opener)
    (bad := tmp_path / "bad.png").write_bytes(b"not a picture")
    dataset.samples[3] = str(bad), 0
    with pytest.raises(stoker.DataError, match=r"bad\.png"):
        list(stoker.Loader(dataset, [Resize((8, 8))], 4))
    for shuffle, count in ((False, 9), (True, 10)):
        loader = stoker.Loader(dataset, [Resize((8, 8))], 4, shuffle, on_error="skip", max_bad_fraction=0.2)
        assert sum(len(labels) for _, labels in loader) == count
        assert [file for _, file, _ in loader.state_dict()["skipped"]] == [str(bad)]


@pytest.mark.parametrize("kind", ["distributed", "sampler", "batch_sampler"])
def test_a_rank_whose_whole_batch_is_bad_still_takes_every_step(kind):
    class Damaged(Noisy):
        def __getitem__(self, index):
            if index in (0, 2, 4):
                raise stoker.DataError(f"{index}.jpg", "is damaged")
            return index

    def loader(rank):
        options = {
            "distributed": {"sampler": torch_data.DistributedSampler(range(12), 2, rank, False), "batch_size": 2},
            "sampler": {"sampler": range(12), "batch_size": 2},
            "batch_sampler": {"batch_sampler": [[0, 2], [1, 3], [4, 6], [5, 7], [8, 10], [9, 11]]},
        }[kind]
        return stoker.Loader(Damaged(), rank=rank, world_size=2, on_error="skip", max_bad_fraction=0.2, **options)

    ((stand_in,), *rest), other = ([batch.tolist() for batch in loader(rank)] for rank in range(2))
    assert (rest, other) == ([[6], [8, 10]], [[1, 3], [5, 7], [9, 11]])
    assert stand_in in set(range(12)) - {0, 2, 4}
    assert next(iter(loader(0))).tolist() == [stand_in]


def test_a_hang_names_its_sample():
    class Hangs(Noisy):
        def __getitem__(self, index):
            time.sleep(60 * (index == 5))
            return index

    with pytest.raises(stoker.StokerError, match=r"stuck .* sample 5"):
        list(stoker.Loader(Hangs(), batch_size=4, num_workers=2, timeout=1))


def test_a_transform_set_between_epochs_reaches_the_workers(folder):
    dataset = torchvision.datasets.ImageFolder(folder)
    with stoker.Loader(dataset, batch_size=10, num_workers=2) as loader:
        for side in (8, 12):
            dataset.transform = v2.Resize((side, side))
            assert [images.shape[-1] for images, _ in loader] == [side]


def test_the_workers_begin_the_next_epoch_before_it_is_asked_for(tmp_path):
    from tests.toy import Numbers

    reads = tmp_path / "reads"
    with stoker.Loader(Numbers(8, reads=reads), batch_size=2, shuffle=True, num_workers=2, seed=0) as loader:
        list(loader)
        deadline = time.monotonic() + 60
        while len(reads.read_text().split()) <= 8:
            assert time.monotonic() < deadline
            time.sleep(0.01)
        second = list(loader)
    plain = stoker.Loader(Numbers(8), batch_size=2, shuffle=True, num_workers=0, seed=0)
    plain.set_epoch(1)
    assert_identical(second, list(plain))


def test_batches_reach_the_device():
    ((values, target),) = stoker.Loader([(torch.ones(2), {"y": 1, "name": "a"})], device="meta")
    assert (values.is_meta, target["y"].is_meta, target["name"]) == (True, True, ["a"])


@pytest.mark.full("starts Python again")
def test_the_loader_and_the_steps_import_no_framework():
    program = """
import importlib, pkgutil, sys, stoker, stoker.plugins
for module in pkgutil.iter_modules(stoker.plugins.__path__):
    importlib.import_module(f"stoker.plugins.{module.name}")
sample = stoker.Image(sys.modules["torch"].zeros(3, 8, 8).byte()), 0
list(stoker.Loader([sample], [stoker.plugins.geometry.RandomResizedCrop(4), stoker.plugins.normalize.Normalize()]))
print(*{name.partition(".")[0] for name in sys.modules})
"""
    imported = subprocess.run(
        [sys.executable, "-c", program], check=True, capture_output=True, text=True
    ).stdout.split()
    heavy = {"pytorch_lightning", "lightning", "hydra", "omegaconf", "matplotlib", "nltk", "torchvision"}
    assert "torch" in imported
    assert not heavy & set(imported)


def test_a_state_that_cannot_be_gone_on_from_is_refused():
    stopped, resumed = (stoker.Loader(range(3), sampler=order) for order in ([0, 1, 2], [2, 1, 0]))
    next(iter(stopped))
    with pytest.raises(stoker.ConfigError, match=r"not the state of a stoker\.Loader: it has loader"):
        resumed.load_state_dict({"loader": stopped.state_dict()})
    with pytest.raises(stoker.ConfigError, match="list gives another order"):
        resumed.load_state_dict(stopped.state_dict())
        list(resumed)


def test_a_last_step_with_fewer_samples_than_ranks_is_still_taken_by_each():
    shares = [stoker.Loader(range(9), sampler=[5, 6, 7, 8], rank=rank, world_size=3) for rank in range(3)]
    assert [[batch.item() for batch in share] for share in shares] == [[5, 8], [6, 8], [7, 8]]
