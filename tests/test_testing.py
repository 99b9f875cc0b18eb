"""`check_plugin` passes sound plugins and catches each kind of fault. Third-party and torchvision steps are sound."""

import random
import threading

import numpy as np
import pytest
import torch
from torchvision.transforms import v2

import stoker
from stoker.media import raster
from stoker.pipeline import registry
from stoker.pipeline.pipeline import Pipeline
from stoker.pipeline.torchvision_adapter import TorchvisionAdapter
from stoker.testing import check_plugin
from tests.batches import assert_identical


class Shift(stoker.Geometric):
    def window(self, size, rng):
        return stoker.Window.crop(size, *rng.integers(-9, 10, size=2).tolist(), *size)


class Invert(stoker.Transform):
    def __call__(self, sample, rng):
        sample["image"] = 255 - sample["image"]
        return sample


class GlobalNoise(stoker.Transform):
    def __init__(self, draw, declared=False):
        self.draw, self.uses_global_rng = draw, declared

    def __call__(self, sample, rng):
        sample["noise"] = {"python": random.random, "numpy": np.random.rand, "torch": lambda: torch.rand(1)}[
            self.draw
        ]()
        return sample


class Counts(stoker.Transform):
    calls = 0

    def __call__(self, sample, rng):
        self.calls += 1
        sample["calls"] = self.calls
        return sample


class HoldsLock(Invert):
    def __init__(self):
        self.lock = threading.Lock()


class LosesState(stoker.Transform):
    amount = 0

    def __init__(self):
        self.amount = 1

    def __getstate__(self):
        return {}

    def __call__(self, sample, rng):
        sample["amount"] = self.amount
        return sample


class Draws(stoker.Transform):
    def __init__(self, by_row):
        self.draws = by_row

    def __call__(self, sample, rng):
        sample["noise"] = (stoker.row_generators(rng)[0] if self.draws else rng).random()
        return sample


class Rolls(stoker.Transform):
    def __init__(self, *keys, stage="sample"):
        self.keys, self.stage = keys, stage

    def __call__(self, sample, rng):
        for key in self.keys:
            sample[key] = sample[key].roll(3, -1)
        return sample


class CropsImageOnly(stoker.Transform):
    def __call__(self, sample, rng):
        sample["image"] = sample["image"][:, :50]
        return sample


def built_in(name, **arguments):
    return registry.lookup(name, name)(**arguments)


@pytest.mark.parametrize(
    "step",
    [
        Shift(),
        Invert(),
        GlobalNoise("torch", declared=True),
        built_in("random_resized_crop", size=200),
        built_in("random_crop", size=110),
        built_in("color_jitter", brightness=0.5, contrast=0.5),
        built_in("normalize", mean=100, std=50),
        *map(
            TorchvisionAdapter,
            [
                v2.RandomRotation(60),
                v2.RandomResizedCrop(64),
                v2.RandomPerspective(p=1),
                v2.RandomZoomOut(p=1),
                v2.GaussianBlur(5),
                v2.RandomEqualize(p=1),
            ],
        ),
    ],
    ids=lambda step: type(getattr(step, "transform", step)).__name__,
)
def test_a_sound_step_passes(step):
    check_plugin(step)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        *[(GlobalNoise(draw), "not repeatable: batch\\['noise'\\]") for draw in ("python", "numpy", "torch")],
        (Counts(), "not repeatable"),
        (HoldsLock(), "cannot be pickled"),
        (LosesState(), "other output once it has been pickled"),
        (Rolls("image"), "not aligned.* outside 'label'"),
        (Rolls("image", stage="device"), "not aligned"),
        (Rolls("image", "label"), "not aligned.* outside 'boxes'"),
        (CropsImageOnly(), "sizes differ"),
    ],
)
def test_a_faulty_step_fails_with_the_reason(step, message):
    with pytest.raises(AssertionError, match=message):
        check_plugin(step)


@pytest.mark.parametrize(
    ("plugin", "error", "message"),
    [
        (Invert, TypeError, "takes a stoker.Transform or stoker.DataModule object"),
        (Rolls("video"), KeyError, "Give another with sample="),
        (Draws(by_row=False), TypeError, "draws = False used rng.random"),
        (Draws(by_row=True), TypeError, "gave a batch or device step"),
    ],
)
def test_a_mistake_in_a_step_or_in_the_call_is_explained(plugin, error, message):
    with pytest.raises(error, match=message):
        check_plugin(plugin)


def test_a_video_s_masks_follow_a_torchvision_step():
    pixels = np.random.default_rng(0).integers(256, size=(3, 4, 20, 30), dtype=np.uint8)
    sample = {"video": stoker.Video(pixels), "label": stoker.Mask(pixels[0, 0])}
    check_plugin(TorchvisionAdapter(v2.RandomAffine(30, translate=(0.2, 0.2))), sample)
    with pytest.raises(AssertionError, match="not aligned"):
        check_plugin(Rolls("video"), sample)


def test_a_datamodule_is_checked_with_its_pipelines():
    check_plugin(stoker.load("siftflow"), draws=4)
    with pytest.raises(AssertionError, match=r"train split of \w+ is not aligned"):
        check_plugin(type(stoker.load("siftflow"))(transforms={"train": [Rolls("label")]}), draws=4)


def test_a_third_party_geometric_step_fuses_with_the_built_in_ones(monkeypatch):
    renders = []
    monkeypatch.setattr(raster, "render", lambda *arguments: renders.append(arguments[1]))
    pipeline = Pipeline.of([built_in("resize", size=60), Shift(), built_in("hflip", p=1)])
    sample = stoker.Sample({"image": stoker.Image(np.zeros((3, 30, 40), np.uint8))})
    sample = pipeline.run("sample", sample, 0, 0, 0)
    assert renders == []
    assert sample["image"].shape == (3, 60, 80)
    assert len(renders) == 1 and renders[0].mirrors


def test_mixup_works_on_video_repeatably_in_any_workers():
    mixup = "+dataset.transforms.train.mixup={_target_:torchvision.transforms.v2.MixUp,num_classes:101,alpha:1}"
    data = stoker.load("ucf101", mixup, "dataset.transforms.train.clip.length=2", "loader.num_workers=0")
    first = data.batch("train", [0, len(data.source("train")) - 1])
    data.configure(num_workers=2)
    assert_identical(first, data.batch("train", first["index"].tolist()))
    data.close()
    assert first["label"].shape == (2, 101) and (first["label"] > 0).sum() == 4
