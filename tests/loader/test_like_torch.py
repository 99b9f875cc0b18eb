"""What users do with a `DataLoader`, beyond plain tuples and one loop."""

import collections
import dataclasses
import multiprocessing
import types

import numpy as np
import PIL.Image
import pytest
import torch
import torchvision
from torch.utils import data as torch_data
from torchvision.transforms import v2

import stoker
from stoker.plugins.geometry import HorizontalFlip
from stoker.plugins.normalize import Normalize
from tests.batches import assert_identical
from tests.loader.test_loader import Pair, described


class Attributes(dict):
    __getattr__ = dict.__getitem__


class Named(dict):
    def __init__(self, first=None, second=None):
        super().__init__(first=first, second=second)


class Parts(list):
    pass


@dataclasses.dataclass(frozen=True)
class Record:
    x: object


ITEMS = {
    "shape": lambda i: {"size": torch.Size([i, 2]), "span": range(i, i + 2)},
    "list subclass": lambda i: Parts([torch.ones(2), i]),
    "deque": lambda i: collections.deque([f"n{i}", "a"]),
    "torch's result": lambda i: torch.eye(2).max(0),
    "own constructor": lambda i: Named(i, torch.ones(2)),
    "keys as attributes": lambda i: Attributes(a=i, b=Attributes(c=i)),
    "default dict": lambda i: collections.defaultdict(list, a=i),
    "whole numbers among floats": lambda i: (torch.tensor(i if i % 2 else 0.5), torch.tensor([i if i % 2 else 0.5])),
    "arrays of whole numbers among floats": lambda i: {"x": np.array([i]) if i % 2 else np.array([0.5], np.float32)},
    "bfloat16": lambda i: (torch.tensor(i / 3).bfloat16(), torch.tensor([i / 3]).bfloat16()),
    "bfloat16 among floats": lambda i: [
        torch.full(shape, i / 3).to(torch.bfloat16 if i in (0, 3) else torch.float32) for shape in ((), (2,))
    ],
    "named tuples within": lambda i: {"pairs": [Pair(i, {"name": f"n{i}"})], "largest": torch.eye(2).max(0)},
    "ordered dict": lambda i: collections.OrderedDict(b=i, a=[collections.OrderedDict(c=i)]),
}


def assert_like_torch(dataset, **options):
    loader = stoker.Loader(dataset, batch_size=2, num_workers=0, **options)
    assert_identical(described(list(loader)), described(list(torch_data.DataLoader(dataset, 2, **options))))


@pytest.mark.parametrize("kind", ITEMS)
def test_unusual_containers_collate_as_in_torch(kind):
    assert_like_torch([ITEMS[kind](index) for index in range(4)])


class ReadsAll(stoker.Transform):
    per_row = True

    def __init__(self, stage):
        self.stage = stage

    def __call__(self, sample, rng):
        return sample.load()


@pytest.mark.parametrize("stage", ["sample", "batch"])
@pytest.mark.parametrize("kind", ITEMS)
def test_a_step_that_only_reads_leaves_the_batches_as_in_torch(kind, stage):
    dataset = [ITEMS[kind](index) for index in range(4)]
    loader = stoker.Loader(dataset, [ReadsAll(stage)], 2, num_workers=0)
    assert_identical(described(list(loader)), described(list(torch_data.DataLoader(dataset, 2))))


def test_a_mapping_that_cannot_be_changed_passes_through_steps_as_a_dict():
    (batch,) = stoker.Loader([types.MappingProxyType({"x": 1})], [ReadsAll("sample")], num_workers=0)
    assert_identical(described(batch), described({"x": torch.tensor([1])}))


def test_tensors_that_a_data_set_keeps_on_a_device_are_stacked_there():
    item = stoker.Image(torch.ones(3, 4, 5, device="meta")), torch.ones((), device="meta"), torch.ones(6, device="meta")
    (batch,) = stoker.Loader([item] * 2, [ReadsAll("sample")], 2, num_workers=0)
    assert [(part.is_meta, part.shape) for part in batch] == [(True, (2, 3, 4, 5)), (True, (2,)), (True, (2, 6))]


@pytest.mark.parametrize("join", [torch.stack, list])
def test_pictures_are_found_again_in_what_a_collate_fn_makes(join):
    def collate(items):
        return join([image for image, _ in items]), [label for _, label in items]

    pixels = torch.arange(120, dtype=torch.uint8).view(2, 3, 4, 5)
    dataset, steps = [(stoker.Image(image), "cat") for image in pixels], [HorizontalFlip(1), Normalize(mean=1, std=2)]
    (batch,) = stoker.Loader(dataset, steps, 2, collate_fn=collate, num_workers=0)
    assert_identical(batch, (join(list((pixels.flip(-1) - 1.0) / 2)), ["cat", "cat"]))


def test_a_collate_fn_gets_a_mask_as_the_model_would():
    (batch,) = stoker.Loader([stoker.Mask(np.eye(2, dtype=np.uint8))], collate_fn=list, num_workers=0)
    assert_identical(batch, [torch.eye(2).long()])


@pytest.mark.parametrize(
    ("wrap", "unwrap"),
    [
        (Record, lambda batch: batch.x),
        (lambda x: Attributes(x=x), lambda batch: batch.x),
        (lambda x: collections.UserDict(x=x), lambda batch: batch["x"]),
        (lambda x: Parts([x]), lambda batch: batch[0]),
    ],
)
def test_whatever_a_collate_fn_makes_reaches_the_device(wrap, unwrap):
    (batch,) = stoker.Loader([1], collate_fn=lambda rows: wrap(torch.tensor(rows)), device="meta", num_workers=0)
    assert unwrap(batch).is_meta


class OnlyBatches(torch_data.Dataset):
    """Pads to the longest of a batch, as a tokenizer does."""

    def __len__(self):
        return 4

    def __getitems__(self, indices):
        return [torch.full((max(indices) + 1,), index) for index in indices]


class Collating(OnlyBatches):
    def __getitems__(self, indices):
        return {"x": torch.tensor(indices)}


class Drawing(OnlyBatches):
    def __getitems__(self, indices):
        return [torch.rand(()) for _ in indices]


def test_a_data_set_that_reads_batches_is_asked_for_batches():
    assert_like_torch(OnlyBatches())
    assert_like_torch(torch_data.Subset(OnlyBatches(), [3, 0]))
    assert_like_torch(Collating(), collate_fn=lambda batch: batch)


def test_a_data_set_that_draws_while_it_reads_batches_is_repeatable_and_gets_whole_batches():
    class OneDraw(OnlyBatches):
        def __getitems__(self, indices):
            return [torch.rand(())] * len(indices)

    def drawn(dataset, workers):
        return torch.cat(list(stoker.Loader(dataset, batch_size=2, num_workers=workers, seed=0))).tolist()

    assert drawn(Drawing(), 0) == drawn(Drawing(), 2) and len(set(drawn(Drawing(), 0))) == 4
    assert len(set(drawn(OneDraw(), 0))) == 2


class Counting:
    def __init__(self, items):
        self.items, self.reads = items, 0

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        self.reads += 1
        return self.items[index]


@pytest.mark.parametrize("options", [{"num_workers": 0}, {"num_workers": 1, "persistent_workers": False}])
def test_a_pass_goes_on_while_others_begin_and_end(options):
    before = set(multiprocessing.active_children())
    loader = stoker.Loader(Counting([0, 1, 2]), **options)
    assert [len(list(loader)) for _ in loader] == [3, 3, 3]
    assert set(multiprocessing.active_children()) <= before


def test_a_collate_fn_that_is_set_too_late_is_refused():
    with pytest.raises(stoker.ConfigError, match="Setting collate_fn"):
        stoker.Loader([1]).collate_fn = sum


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "a").mkdir()
    PIL.Image.new("RGB", (8, 8)).save(tmp_path / "a" / "good.jpg")
    (tmp_path / "a" / "torn.jpg").write_bytes((tmp_path / "a" / "good.jpg").read_bytes()[:100])
    return tmp_path


def test_torchvisions_decoder_names_a_bad_file_among_joined_data_sets(photos):
    folder = torchvision.datasets.ImageFolder(photos, loader=torchvision.io.decode_image)
    joined = torch_data.Subset(folder, [0]) + folder
    with pytest.raises(stoker.DataError, match=r"torn\.jpg"):
        list(stoker.Loader(joined, num_workers=0))
    assert len(list(stoker.Loader(joined, num_workers=0, on_error="skip", max_bad_fraction=1))) == 2


def test_a_transform_that_would_pass_over_unread_files_is_refused(photos):
    with pytest.raises(stoker.ConfigError, match="as a step"):
        stoker.Loader(torchvision.datasets.ImageFolder(photos, v2.Resize(4), loader=stoker.Image.open), fuse=False)


def test_a_data_set_that_reads_batches_has_its_bad_file_named_and_its_own_errors_left_alone(photos):
    class Opening(OnlyBatches):
        def __getitems__(self, indices):
            return [len((photos / "a" / ("gone.jpg" if i == 2 else "good.jpg")).read_bytes()) and i for i in indices]

    class Offline(OnlyBatches):
        def __getitems__(self, indices):
            raise ConnectionResetError

    with pytest.raises(stoker.DataError, match=r"(?s)gone\.jpg.*sample 2"):
        list(stoker.Loader(Opening(), batch_size=4, num_workers=0))
    skipping = {"batch_size": 4, "num_workers": 0, "on_error": "skip", "max_bad_fraction": 1}
    assert [batch.tolist() for batch in stoker.Loader(Opening(), **skipping)] == [[0, 1, 3]]
    with pytest.raises(ConnectionResetError):
        list(stoker.Loader(Offline(), **skipping))
