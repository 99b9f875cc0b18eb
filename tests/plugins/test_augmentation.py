"""The lazy steps: for images and clips, with masks and boxes that follow."""

import numpy as np
import pytest
import torch
from torchvision import transforms as v1
from torchvision.transforms import v2

import stoker
from stoker.config.pipelines import build_pipeline
from stoker.media import floats, kernel
from stoker.media.image.file import ImageFile
from stoker.plugins.choices import RandomApply
from stoker.plugins.effects import Invert, Posterize, Solarize
from stoker.plugins.normalize import Normalize
from tests.batches import assert_identical
from tests.pipeline.fuse.pictures import picture

PIXELS = v2.functional.pil_to_tensor(picture(0, 48, 64)) // 2 + 20
F = v2.functional
GEOMETRY = {
    "vflip": {},
    "random_affine": {"degrees": 40, "translate": [0.1, 0.1], "scale": [0.8, 1.2], "shear": [10, 10]},
    "random_perspective": {"p": 1},
}
POLICIES = {"rand_augment": {"magnitude": 15}, "trivial_augment": {}, "auto_augment": {}}
EFFECTS = {
    "grayscale": ({}, lambda image: F.rgb_to_grayscale(image, 3)),
    "invert": ({}, F.invert),
    "equalize": ({}, F.equalize),
    "autocontrast": ({}, F.autocontrast),
    "solarize": ({"threshold": 70}, lambda image: F.solarize(image, 70)),
    "posterize": ({"bits": 3}, lambda image: F.posterize(image, 3)),
    "sharpness": ({"factor": 1.8}, lambda image: F.adjust_sharpness(image, 1.8)),
    "gaussian_blur": ({"sigma": [1.5, 1.5], "size": 7}, lambda image: F.gaussian_blur(image, 7, 1.5)),
}


def batch_of(samples, steps, **options):
    steps = build_pipeline(steps) if isinstance(steps, dict) else steps
    return next(iter(stoker.Loader(samples, steps, len(samples), **{"num_workers": 0, "seed": 0} | options)))


@pytest.mark.parametrize("name", EFFECTS)
def test_an_effect_is_torchvisions_on_a_share_of_the_samples(name):
    arguments, original = EFFECTS[name]
    images = batch_of([stoker.Image(PIXELS)] * 20, {name: arguments})
    changed = [image for image in images if not image.equal(PIXELS)]
    assert 3 < len(changed) < 17
    assert (changed[0].float() - original(PIXELS)).abs().mean() < 1


@pytest.mark.parametrize("name", [*GEOMETRY, *POLICIES, *EFFECTS, "color_jitter"])
def test_a_clip_gets_one_draw_and_the_pixels_of_its_frames_alone(name, monkeypatch):
    steps = {name: (GEOMETRY | POLICIES | {"color_jitter": {"hue": 0.3, "contrast": 0.5}}).get(name, {}), "hflip": {}}
    frames = [PIXELS, 255 - PIXELS]
    videos = batch_of([stoker.Video(torch.stack(frames, 1))] * 8, steps, num_workers=2, mode="threads")
    monkeypatch.setattr(kernel, "compiled", None)
    assert_identical(videos, torch.stack([batch_of([stoker.Image(frame)] * 8, steps) for frame in frames], 2))
    assert len(videos.unique(dim=0)) > 1


@pytest.mark.parametrize("name", [*GEOMETRY, *POLICIES, "v2"])
def test_masks_and_boxes_follow(name):
    labels = torch.zeros(48, 64, dtype=torch.uint8)
    labels[18:30, 22:42] = 1
    box = stoker.Boxes(np.array([[22, 18, 42, 30]]), (48, 64))
    sample = {"image": stoker.Image((labels * 200).expand(3, 48, 64)), "mask": stoker.Mask(labels), "boxes": box}
    own = v2.Compose([v2.RandomResizedCrop((48, 64), (0.8, 1)), v2.RandomRotation(60)])
    batch = batch_of([sample] * 24, [own] if name == "v2" else {name: (GEOMETRY | POLICIES)[name]})
    for image, mask, (corners,) in zip(batch["image"], batch["mask"], batch["boxes"], strict=True):
        rows, columns = (mask == 1).nonzero().T
        if len(rows) and corners.min() > 0 and corners[2] < 64 and corners[3] < 48:
            extent = torch.stack([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
            assert (extent - corners).abs().max() < 2.5
        if name not in POLICIES:
            assert ((image[0] > 100) != (mask == 1)).sum() < 20
    assert name == "vflip" or (set(batch["mask"].unique().tolist()) == {0, 1, 255} and len(batch["boxes"].unique()) > 8)


@pytest.mark.parametrize("name", ["random_affine", "random_perspective"])
def test_a_warp_leaves_the_other_samples_as_they_are(name):
    images = batch_of([stoker.Image(PIXELS)] * 20, {name: GEOMETRY[name] | {"p": 0.25}})
    assert 10 < sum(image.equal(PIXELS) for image in images) < 20


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ({"gaussian_blur": {"size": 4}}, "expected an odd number"),
        ({"random_choice": {"steps": {"invert": {}}, "weights": [1, 2]}}, "1 steps and 2 weights"),
    ],
)
def test_arguments_that_make_no_sense_are_refused(steps, message):
    with pytest.raises(stoker.ConfigError, match=message):
        build_pipeline(steps)


def test_frames_that_are_chosen_after_the_augmentation_are_those_chosen_before():
    video = stoker.Video(torch.stack([PIXELS + time for time in range(9)], 1))
    changes, clip = {"equalize": {"p": 1}, "random_affine": {"degrees": 30}, "invert": {}}, {"clip": {"length": 3}}
    assert_identical(batch_of([video] * 4, changes | clip), batch_of([video] * 4, clip | changes))


def test_neighbouring_tables_become_one():
    edits = stoker.Edit.brightness(1.3), stoker.Edit.solarize(100), stoker.Edit.posterize(3)
    together = apart = stoker.Image(PIXELS)
    for edit in edits:
        together, apart = together.edit(edit), stoker.Image(apart.edit(edit).read())
    assert len(together._edits) == 1 and together.read().equal(apart.read())


def test_colours_cannot_be_changed_after_normalising():
    late = Invert(1)
    late.stage = "device"
    with pytest.raises(stoker.ConfigError, match="before normalize"):
        batch_of([stoker.Image(PIXELS)], [Normalize(), late])


def test_a_choice_runs_one_step_and_an_apply_all_or_none():
    steps = {"invert": {"p": 1}, "dark": {"_name_": "posterize", "bits": 0, "p": 1}}
    images = batch_of([stoker.Image(PIXELS)] * 60, {"random_choice": {"steps": steps, "weights": [3, 1]}})
    inverted, dark = (sum(image.equal(own) for image in images) for own in (255 - PIXELS, 0 * PIXELS))
    assert inverted + dark == 60 and 5 < dark < 25
    images = batch_of([stoker.Image(PIXELS)] * 20, [RandomApply([Posterize(1, 0), Solarize(1, 0), v2.Identity()])])
    assert 3 < sum(image.equal(PIXELS) for image in images) == 20 - (images == 255).all((1, 2, 3)).sum() < 17
    with pytest.raises(stoker.ConfigError, match=r"random_apply\.steps\.invert\.q"):
        build_pipeline({"random_apply": {"steps": {"invert": {"q": 1}}}})


def test_views_share_one_decode(tmp_path, monkeypatch):
    picture(0).save(tmp_path / "a.jpg")
    decodes, decode = [], ImageFile._decode
    monkeypatch.setattr(ImageFile, "_decode", lambda *given: decodes.append(1) or decode(*given))
    steps = {
        "large": {"_name_": "random_views", "keep": True, "steps": {"random_resized_crop": {"size": 32}, "invert": {}}},
        "random_views": {"count": 3, "steps": {"random_resized_crop": {"size": 16}}},
        "normalize": {},
    }
    batch = batch_of([{"image": stoker.Image.open(tmp_path / "a.jpg")} for _ in range(2)], steps)
    assert list(batch) == ["views"] and [view.shape[-1] for view in batch["views"]] == [32, 32, 16, 16, 16]
    assert batch["views"][0].dtype == torch.float32 and not batch["views"][2].equal(batch["views"][3])
    assert len(decodes) == 2


@pytest.mark.parametrize("version", [v1, v2])
def test_a_torchvision_step_is_fused(version, tmp_path, monkeypatch):
    picture(0).save(tmp_path / "a.jpg")
    parts, decode = [], ImageFile._decode
    monkeypatch.setattr(ImageFile, "_decode", lambda *given: parts.append(given[2:]) or decode(*given))
    steps = {
        "crop": {"_target_": f"{version.__name__}.CenterCrop", "size": 10},
        "rest": version.Compose([version.RandomInvert(1), version.ToTensor(), version.Normalize([0.5], [0.5])]),
    }
    images = batch_of([stoker.Image.open(tmp_path / "a.jpg")], steps)
    assert parts == [(slice(40, 50), slice(55, 65))]
    torch.testing.assert_close(images[0], 1 - stoker.Image.open(tmp_path / "a.jpg").read()[:, 40:50, 55:65] / 127.5)


@pytest.mark.parametrize("value", [0, "random"])
def test_erasing_on_a_device_takes_no_loop_and_gives_the_cpus_values(value, monkeypatch):
    samples = [stoker.Video(torch.stack([PIXELS, PIXELS], 1))] * 12
    steps = {"normalize": {}, "random_erasing": {"p": 0.6, "value": value}}
    expected = batch_of(samples, steps)
    shares = (expected != PIXELS[:, None]).flatten(1).float().mean(1)
    assert 2 < (shares > 0).sum() < 12 and 0.015 < shares[shares > 0].min() < shares.max() < 0.35
    assert batch_of(samples, steps, device="meta").shape == expected.shape
    monkeypatch.setattr(floats, "_erase_row_by_row", floats._erase_at_once)
    assert_identical(batch_of(samples, steps), expected)
