"""An `IterableDataset`, against `DataLoader`."""

import io
import itertools
import pickle
import random

import PIL.Image
import pytest
import pytorch_lightning as pl
import torch
from torch.utils import data as torch_data

import stoker
from stoker.plugins.geometry import RandomResizedCrop
from tests.batches import assert_identical
from tests.datamodules.shards.files import jpeg, write_parquet, write_tar


class Shards(torch_data.IterableDataset):
    """Workers get shards of very different lengths."""

    def own(self):
        info = torch_data.get_worker_info()
        shards = [range(3), range(100, 111), range(200, 204)]
        return list(itertools.chain(*(shards[info.id :: info.num_workers] if info else shards)))

    def __iter__(self):
        return iter(self.own())


class Shuffled(Shards):
    def __iter__(self):
        return (number + random.random() for number in random.sample(self.own(), len(self.own())))


class Stateful(Shards):
    def __init__(self, log):
        self.log, self.start, self.position = log, 0, 0

    def __iter__(self):
        for position, number in enumerate(self.own()[self.start :], self.start + 1):
            self.position = position
            with self.log.open("a") as file:
                print(number, file=file)
            yield number

    def state_dict(self):
        return {"position": self.position}

    def load_state_dict(self, state):
        self.start = state["position"]


@pytest.mark.parametrize("workers", [{}, {"num_workers": 2}, {"num_workers": 3, "persistent_workers": True}])
@pytest.mark.parametrize("batching", [{"batch_size": 4}, {"batch_size": 4, "drop_last": True}, {"batch_size": None}])
def test_a_stream_gives_what_torch_gives(workers, batching):
    expected = list(torch_data.DataLoader(Shards(), **workers, **batching))
    with stoker.Loader(Shards(), **workers, **batching) as loader:
        next(iter(loader))
        assert_identical([list(loader), list(loader)], [expected, expected])


def test_last_batch_drops_a_streams_short_batch_as_drop_last_does():
    expected = list(torch_data.DataLoader(Shards(), batch_size=4, drop_last=True))
    assert_identical(list(stoker.Loader(Shards(), batch_size=4, last_batch="drop")), expected)


def test_a_loader_can_be_pickled_after_a_pass_over_a_stream():
    loader = stoker.Loader(Shards(), batch_size=4)
    expected = list(loader)
    assert_identical(list(pickle.loads(pickle.dumps(loader))), expected)


@pytest.mark.parametrize(("workers", "taken"), [(0, 2), (2, 1), (2, 4), (3, 5)])
@pytest.mark.parametrize("has_state", [False, True])
def test_a_stream_resumes_at_its_next_batch(workers, taken, has_state, tmp_path):
    def loader(log):
        return stoker.Loader(Stateful(tmp_path / log) if has_state else Shuffled(), batch_size=3, num_workers=workers)

    torch.manual_seed(0)
    whole = loader("whole")
    expected = [*whole, *whole]
    torch.manual_seed(0)
    first, second = loader("first"), loader("second")
    seen = list(itertools.islice(first, taken))
    torch.save(first.state_dict(), file := io.BytesIO())
    second.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    rest = list(second)
    if has_state:
        assert sorted(map(int, (tmp_path / "second").read_text().split())) == sorted(torch.cat(rest).tolist())
    assert_identical([*seen, *rest, *second], expected)


def test_steps_draw_anew_for_each_sample_and_pass():
    class Pictures(torch_data.IterableDataset):
        def __iter__(self):
            return itertools.repeat({"image": PIL.Image.radial_gradient("L")}, 4)

    loader = stoker.Loader(Pictures(), [RandomResizedCrop(8)], 4, num_workers=2)
    images = torch.cat([batch["image"] for _ in range(2) for batch in loader])
    assert images.shape == (16, 3, 8, 8) and len(images.unique(dim=0)) == 16


@pytest.fixture
def real_stream(request, tmp_path, monkeypatch):
    """Makes a stream of 12 pictures in two shards, with `webdataset` or with `datasets`. Labels count them."""
    library = pytest.importorskip("datasets" if request.param == "datasets" else "webdataset")
    for shard, numbers in enumerate([range(7), range(7, 12)]):
        write_tar(
            tmp_path / f"{shard}.tar",
            {f"{n}.{end}": own for n in numbers for end, own in [("jpg", jpeg(n)), ("cls", n)]},
        )
        write_parquet(tmp_path / f"{shard}.parquet", map(jpeg, numbers), None, 2, "jpg", cls=numbers)

    def make(as_tensors=True):
        if request.param == "datasets":
            monkeypatch.setattr(library.config, "HF_HUB_OFFLINE", True)
            monkeypatch.setattr(library.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
            files = sorted(map(str, tmp_path.glob("*.parquet")))
            stream = library.IterableDataset.from_parquet(files, cache_dir=tmp_path).cast_column("jpg", library.Image())
            return stream.with_format("torch") if as_tensors else stream
        stream = library.WebDataset(f"{tmp_path}/{{0..1}}.tar", shardshuffle=False)
        stream = stream.decode("torchrgb8" if as_tensors else "pil")
        return stream.with_length(12, silent=True) if request.param == "webdataset with a length" else stream

    return make


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("real_stream", ["webdataset", "datasets"], indirect=True)
def test_a_real_stream_gives_what_torch_gives_and_takes_steps(real_stream, workers):
    expected = list(torch_data.DataLoader(real_stream(), 3, num_workers=workers))
    first, second = (stoker.Loader(real_stream(), batch_size=3, num_workers=workers) for _ in range(2))
    seen = list(itertools.islice(first, 3))
    second.load_state_dict(first.state_dict())
    assert_identical([*seen, *second, *second], expected * 2)
    batch = next(iter(stoker.Loader(real_stream(as_tensors=False), [RandomResizedCrop(8)], 3, num_workers=workers)))
    assert batch["jpg"].shape == (3, 3, 8, 8) and batch["cls"].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("real_stream", "workers", "limit"),
    [("webdataset", 0, None), ("webdataset", 0, 3), ("webdataset with a length", 0, None), ("datasets", 2, None)],
    indirect=["real_stream"],
)
def test_a_trainer_resumes_a_real_stream_at_its_next_batch(real_stream, workers, limit, tmp_path):
    class Model(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer, self.seen = torch.nn.Linear(1, 1), []

        def training_step(self, batch):
            self.seen.append((self.current_epoch, batch["cls"].tolist()))
            return self.layer.weight.sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    def fit(start=None):
        saving = pl.callbacks.ModelCheckpoint(tmp_path, "{step}", save_top_k=0 if start else -1, every_n_train_steps=1)
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        trainer = pl.Trainer(accelerator="cpu", max_epochs=2, limit_train_batches=limit, callbacks=saving, **quiet)
        loader = stoker.Loader(real_stream(), batch_size=3, num_workers=workers)
        trainer.fit(model := Model(), loader, ckpt_path=start and tmp_path / f"step={start}.ckpt")
        return model.seen

    whole = fit()
    for step in range(len(whole) // 2 - 2, len(whole) // 2 + 2):
        assert fit(step) == whole[step:]


@pytest.mark.parametrize("options", [{"shuffle": True}, {"sampler": [0]}, {"shard": True}])
def test_a_stream_cannot_be_ordered_or_divided(options):
    with pytest.raises(stoker.ConfigError, match="decides its own order"):
        stoker.Loader(Shards(), **options)
