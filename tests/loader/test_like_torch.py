"""What users do with a `DataLoader`, beyond plain tuples and one loop."""

import collections
import dataclasses
import multiprocessing

import PIL.Image
import pytest
import torch
import torchvision
from torch.utils import data as torch_data
from torchvision.transforms import v2

import stoker
from tests.batches import assert_identical
from tests.loader.test_loader import described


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
}


def assert_like_torch(dataset, **options):
    loader = stoker.Loader(dataset, batch_size=2, num_workers=0, **options)
    assert_identical(described(list(loader)), described(list(torch_data.DataLoader(dataset, 2, **options))))


@pytest.mark.parametrize("kind", ITEMS)
def test_unusual_containers_collate_as_in_torch(kind):
    assert_like_torch([ITEMS[kind](index) for index in range(4)])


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
