"""Whatever a data set gives, in whatever nesting, reaches the steps and the batch rightly."""

import random
from dataclasses import dataclass

import numpy as np
import PIL.Image
import pytest
import torch
from torchvision import tv_tensors
from torchvision.transforms import v2

import stoker
from stoker.plugins.affine import RandomAffine, RandomPerspective
from stoker.plugins.choices import RandomApply
from stoker.plugins.clips import Clip
from stoker.plugins.geometry import CenterCrop, HorizontalFlip, Resize
from stoker.plugins.normalize import Normalize
from tests.batches import assert_identical

PIXELS = torch.arange(3 * 6 * 8, dtype=torch.uint8).reshape(3, 6, 8)
LABELS = torch.arange(6 * 8, dtype=torch.uint8).reshape(6, 8)
BOX, FLIPPED_BOX = torch.tensor([[1.0, 2, 3, 4]]), torch.tensor([[5.0, 2, 7, 4]])
FLIPS = pytest.mark.parametrize("flip", [HorizontalFlip(1), v2.RandomHorizontalFlip(1)], ids=["hflip", "v2"])


class Rows(stoker.Source):
    def __init__(self, rows):
        self.rows = rows

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return self.rows[index]


class Module(stoker.DataModule):
    def __init__(self, source, steps=(), **options):
        super().__init__(".", transforms={"train": steps}, **{"num_workers": 0, "order": "file", **options})
        self.given = source

    def open(self, split):
        return self.given


def through_loader(rows, steps=()):
    return next(iter(stoker.Loader(rows, steps, len(rows), num_workers=0)))


def through_datamodule(rows, steps=()):
    return next(Module(Rows(rows), steps, batch_size=len(rows)).batches())


@pytest.fixture(params=[through_loader, through_datamodule])
def batch_of(request):
    return request.param


@FLIPS
def test_torchvisions_masks_and_boxes_follow(batch_of, flip):
    boxes = tv_tensors.BoundingBoxes(BOX, format="XYXY", canvas_size=(6, 8))
    batch = batch_of([{"image": tv_tensors.Image(PIXELS), "mask": tv_tensors.Mask(LABELS), "boxes": boxes}], [flip])
    assert_identical(
        [batch[key][0] for key in ("image", "mask", "boxes")], [PIXELS.flip(-1), LABELS.flip(-1), FLIPPED_BOX]
    )


@pytest.mark.parametrize("layout", ["XYXY", "XYWH", "CXCYWH"])
@pytest.mark.parametrize("count", [0, 1, 2])
def test_each_layout_of_boxes_and_masks_moves_as_torchvision_moves_it(layout, count):
    boxes = tv_tensors.BoundingBoxes(torch.tensor([[2.0, 2, 4, 4]]).repeat(count, 1), format=layout, canvas_size=(6, 8))
    masks = tv_tensors.Mask((LABELS % 3 == 0).long().repeat(count, 1, 1))
    sample = tv_tensors.Image(PIXELS), {"boxes": boxes, "masks": masks}
    _, target = through_loader([sample], [HorizontalFlip(1)])
    _, expected = v2.RandomHorizontalFlip(1)(sample)
    assert_identical({key: rows[0] for key, rows in target.items()}, {k: v.data for k, v in expected.items()})


@FLIPS
def test_nested_boxes_follow(batch_of, flip):
    target = {"boxes": stoker.Boxes(BOX, (6, 8)), "parts": [{"mask": stoker.Mask(LABELS)}]}
    batch = batch_of([{"image": stoker.Image(PIXELS), "target": target}] * 2, [flip])
    assert_identical(batch["target"]["boxes"], FLIPPED_BOX.expand(2, 1, 4))
    assert_identical(batch["target"]["parts"][0]["mask"].byte(), LABELS.flip(-1).expand(2, 6, 8))


def test_pillow_images_arrive_as_bytes_and_their_masks_as_labels():
    photo, mask = PIL.Image.fromarray(PIXELS.permute(1, 2, 0).numpy()), PIL.Image.fromarray(LABELS.numpy()).convert("P")
    images, masks = through_loader([(photo, mask)], [HorizontalFlip(1), CenterCrop(4)])
    assert_identical(images[0], PIXELS.flip(-1)[:, 1:5, 2:6])
    assert masks[0].tolist() == LABELS.flip(-1)[1:5, 2:6].tolist()


def test_a_plain_tensor_is_never_taken_for_a_picture():
    for step in (HorizontalFlip(1), Normalize()):
        with pytest.raises(stoker.ConfigError, match=r"wrap it in stoker\.Image"):
            through_loader([(PIXELS, 0)], [step])


class Draws(stoker.Source):
    def __len__(self):
        return 32

    def __getitem__(self, index):
        return {"drawn": np.array([np.random.random(), torch.rand(()).item(), random.random()])}


@pytest.mark.parametrize("mode", ["auto", "threads", "processes"])
def test_global_draws_follow_the_samples_key(mode):
    def drawn(**options):
        data = Module(Draws(), batch_size=4, **options)
        return torch.cat([batch["drawn"] for epoch in range(3) for batch in data.batches("train", epoch)])

    alone = drawn()
    assert len(alone.unique()) == 3 * 96
    assert_identical(drawn(num_workers=2, mode=mode), alone)
    assert not torch.equal(drawn(seed=1), alone)


def test_reading_leaves_the_callers_generators_alone():
    torch.manual_seed(3), np.random.seed(3)
    expected = torch.rand(1), np.random.random()
    torch.manual_seed(3), np.random.seed(3)
    list(stoker.Loader(Draws(), batch_size=8, num_workers=0, seed=0))
    assert_identical((torch.rand(1), np.random.random()), expected)


@pytest.mark.parametrize("stage", ["batch", "device"])
@pytest.mark.parametrize("step", [{"_name_": "hflip"}, {"_target_": "torchvision.transforms.v2.RandomHorizontalFlip"}])
def test_each_row_draws_at_any_stage(step, stage):
    rows = [{"image": stoker.Image(PIXELS)}] * 64
    late, early = (through_datamodule(rows, {"flip": {**step, "p": 0.5, "_stage_": at}}) for at in (stage, "sample"))
    assert 16 < (late["image"][:, 0, 0, 0] != 0).sum() < 48
    assert_identical(late, early)


@stoker.register("frozen_shift")
@dataclass(frozen=True)
class FrozenShift(stoker.Transform):
    by: int = 1

    def __call__(self, sample, rng):
        sample["x"] = sample["x"] + self.by
        return sample


@pytest.mark.parametrize("stage", ["sample", "batch", "device"])
def test_a_frozen_step_works_at_any_stage(stage):
    assert through_datamodule([{"x": 1}], {"frozen_shift": {"by": 2, "_stage_": stage}})["x"].tolist() == [3]


class Noise(stoker.Transform):
    def __call__(self, sample, rng):
        sample["noise"] = rng.random()
        return sample


def test_an_index_drawn_again_is_augmented_anew():
    data = Module(Rows([{"x": 0}] * 4), [Noise()], order="replacement", batch_size=2)
    first, second, third = data.batch("train", [2, 2, 2])["noise"].tolist()
    assert len({first, second, third}) == 3
    assert data.batch("train", [2])["noise"].item() == first
    for epoch in range(5):
        assert len({noise for batch in data.batches("train", epoch) for noise in batch["noise"].tolist()}) == 4


def test_an_image_with_its_channels_last_is_read_rightly():
    last, first = ([{"image": stoker.Image(pixels)}] for pixels in (PIXELS.permute(1, 2, 0).numpy(), PIXELS))
    assert_identical(through_loader(last, [Resize((12, 16))]), through_loader(first, [Resize((12, 16))]))


def test_an_own_index_is_kept_by_a_loader_and_refused_by_a_datamodule_that_would_lose_it():
    rows = [{"index": 70}, {"index": 80}]
    for dataset in (rows, Rows(rows)):
        assert through_loader(dataset, [Noise()])["index"].tolist() == [70, 80]
    with pytest.raises(stoker.ConfigError, match="Rows gives a key 'index'"):
        through_datamodule(rows)
    assert through_datamodule([{"index": 0}, {"index": 1}])["index"].tolist() == [0, 1]


@pytest.mark.parametrize("item", [(1.0, 2), 1.0, [torch.ones(1), 2]])
def test_a_key_that_a_step_adds_to_a_sample_without_keys_does_not_vanish(item):
    with pytest.raises(stoker.ConfigError, match=r"added the key 'noise'.*return a dict"):
        through_loader([item], [Noise()])


def test_a_clip_is_taken_from_a_video_in_a_tuple():
    videos, labels = through_loader([(stoker.Video(torch.zeros(3, 9, 6, 8)), 7)], [Clip(4)])
    assert (videos.shape, labels.tolist()) == ((1, 3, 4, 6, 8), [7])


def test_a_sample_step_that_would_give_all_rows_one_draw_is_refused():
    late = Noise()
    late.stage = "batch"
    with pytest.raises(stoker.ConfigError, match="per_row = True"):
        through_datamodule([{"x": 0}] * 2, [late])


def test_a_printed_pipeline_shows_where_pictures_are_decoded():
    steps = stoker.Loader([], [Resize(4), Normalize()]).steps
    assert str(steps) == "read | sample: resize | collate | decode | device: normalize"


@pytest.mark.parametrize("rows", [[1.5, None], [None, 1.5], [np.ones(2), None]])
def test_none_among_numbers_names_the_key_and_the_sample(batch_of, rows):
    with pytest.raises(stoker.ConfigError, match=f"'age'.*sample {int(rows[0] is not None)} has None"):
        batch_of([{"age": value} for value in rows])


class Vandal(stoker.Transform):
    def __call__(self, sample, rng):
        sample["tags"].append("new")
        sample["meta"]["seen"].append(1)
        for tensor in (sample["image"], sample["x"], sample["y"], sample["meta"]["z"], sample["half"]):
            tensor += 1
        return sample


def test_no_step_can_change_the_source(batch_of):
    def row():
        values = {"x": torch.zeros(2), "y": np.zeros(2), "half": torch.zeros(2, dtype=torch.bfloat16)}
        return values | {
            "tags": ["a"],
            "meta": {"seen": [0], "z": torch.zeros(2)},
            "image": tv_tensors.Image(PIXELS + 0),
        }

    own = row()
    assert batch_of([own], [Vandal()])["x"].tolist() == [[1, 1]]
    assert repr(own) == repr(row())


def test_bfloat16_strings_and_varying_boxes_collate(batch_of):
    def row(count):
        half = torch.full((2,), count / 3, dtype=torch.bfloat16)
        boxes = {"boxes": stoker.Boxes(BOX.repeat(count, 1), (6, 8)), "labels": np.arange(count)}
        return {"image": stoker.Image(PIXELS), "half": half, "words": np.array(["a", "b" * count]), **boxes}

    batch = batch_of([row(0), row(2)], [HorizontalFlip(1)])
    assert_identical(batch["half"], torch.stack([row(0)["half"], row(2)["half"]]))
    assert batch["words"].tolist() == [["a", ""], ["a", "bb"]]
    assert_identical(batch["boxes"], [torch.empty(0, 4), FLIPPED_BOX.repeat(2, 1)])
    assert_identical(batch["labels"], [torch.arange(0), torch.arange(2)])


@pytest.mark.parametrize("step", [HorizontalFlip(1), RandomAffine(40, shear=(10, 10)), RandomPerspective(0.3, 1)])
def test_a_key_point_stays_on_its_spot(step):
    pixels = torch.zeros(3, 40, 50, dtype=torch.uint8)
    pixels[:, 14:19, 29:34] = 255
    images, points = through_loader(
        [(tv_tensors.Image(pixels), tv_tensors.KeyPoints([[31.0, 16]], canvas_size=(40, 50)))] * 4, [step]
    )
    for spot, (point,) in zip(images[:, 0].float(), points, strict=True):
        centre = torch.stack([spot.sum(0) @ torch.arange(50.0), spot.sum(1) @ torch.arange(40.0)]) / spot.sum()
        torch.testing.assert_close(point, centre, atol=0.1, rtol=0)


def test_a_tv_tensor_of_an_unknown_kind_is_left_as_it_is():
    class Depths(tv_tensors.TVTensor):
        pass

    _, depths = through_loader([(tv_tensors.Image(PIXELS), LABELS.as_subclass(Depths))], [HorizontalFlip(1)])
    assert depths[0].equal(LABELS)


def test_a_batch_step_reads_and_sets_boxes_of_varying_number_as_lists_and_they_stay_boxes(batch_of):
    class Shift(stoker.Transform):
        stage = "batch"

        def __call__(self, sample, rng):
            sample["boxes"] = [boxes + 1 for boxes in sample["boxes"]]
            return sample

    flip = HorizontalFlip(1)
    flip.stage = "batch"
    rows = [{"image": stoker.Image(PIXELS), "boxes": stoker.Boxes(BOX.repeat(n, 1) - 1, (6, 8))} for n in (1, 2)]
    assert_identical(batch_of(rows, [Shift(), flip])["boxes"], [FLIPPED_BOX, FLIPPED_BOX.repeat(2, 1)])


def test_what_a_device_step_adds_to_each_row_is_on_the_device_as_are_masks():
    noise = Noise()
    noise.stage, noise.per_row = "device", True
    (batch,) = stoker.Loader([{"mask": stoker.Mask(LABELS)}], [noise], device="meta", num_workers=0)
    assert batch["noise"].is_meta and batch["mask"].is_meta and batch["mask"].dtype == torch.int64


def test_a_step_cannot_change_the_sets_and_arrays_within_a_sources_values():
    class Changes(stoker.Transform):
        def __call__(self, sample, rng):
            sample["tags"].add("new")
            sample["parts"][0] += 1
            return sample

    row = {"tags": {"old"}, "parts": [np.zeros(1)]}
    assert through_datamodule([row], [Changes()])["tags"] == [{"old", "new"}]
    assert row == {"tags": {"old"}, "parts": [0]}


PICTURE = {"image": tv_tensors.Image(PIXELS)}
ROTATED = tv_tensors.BoundingBoxes([[1.0, 1, 2, 2, 30]], format="XYWHR", canvas_size=(6, 8))


@pytest.mark.filterwarnings("ignore:The transform `ToTensor")
@pytest.mark.parametrize(
    ("rows", "step", "message"),
    [
        ([{"a": 1}, {"b": 1}], Noise, "every sample the same keys"),
        ([{"a": [1]}, {"a": [1, 2]}], Noise, r"sample 0 has a list of 1, and sample 1 has \[1, 2\]"),
        ([PICTURE | {"boxes": ROTATED}], lambda: HorizontalFlip(1), r"rotated boxes \(XYWHR\)"),
        ([{"image": tv_tensors.Image(PIXELS[:1])}], Normalize, "needs three channels"),
        ([PICTURE], v2.ToPILImage, "must stay a tensor"),
        ([PICTURE], lambda: sorted, "returned a list"),
        ([PICTURE], lambda: v2.Compose([v2.Lambda(abs), v2.ToTensor()]), "would leave these pictures uint8"),
    ],
)
def test_samples_and_steps_that_do_not_fit_are_refused(rows, step, message):
    with pytest.raises(stoker.ConfigError, match=message):
        through_loader(rows, [step()])


class Forgetful(stoker.Transform):
    def __call__(self, sample, rng):
        sample["x"] = 1


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: through_loader([{"x": 0}], [Forgetful()]), "'Forgetful' returned NoneType"),
        (lambda: stoker.register(Forgetful), "takes the name of the step"),
        (lambda: stoker.register("no_step")(dict), "must subclass stoker.Transform"),
        (lambda: RandomApply([Normalize()]), "Normalize is a device step"),
    ],
)
def test_a_mistake_in_writing_a_step_is_named(mistake, message):
    with pytest.raises((TypeError, ValueError, stoker.ConfigError), match=message):
        mistake()
