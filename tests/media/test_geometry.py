"""Geometric steps: pictures, masks and boxes stay together, and fusing changes only the rounding."""

import functools
import math

import numpy as np
import PIL.Image
import pytest
import torch
from torch.nn.functional import interpolate, pad
from torchvision import tv_tensors
from torchvision.transforms import v2

import stoker
from stoker import Window
from stoker.base import plugins
from stoker.config.pipelines import build_pipeline

BACKGROUND, RECTANGLE, VOID = 3, 7, 255


@pytest.fixture(scope="module", autouse=True)
def built_in_steps():
    plugins.import_plugins([])


def run(steps, sample, seed=0):
    sample["index"] = 0
    return build_pipeline(steps).run("sample", sample, seed, 0, 0)


def v2_step(name, **arguments):
    return {"_target_": f"torchvision.transforms.v2.{name}", **arguments}


def painted(rng, kind):
    """Red marks the rectangle. Green marks the whole picture, and so tells it from padding."""
    height, width = rng.integers(40, 90, 2).tolist()
    top, left = rng.integers(0, (height // 2, width // 2)).tolist()
    bottom, right = rng.integers((top + 16, left + 16), (height + 1, width + 1)).tolist()
    pixels, labels = np.zeros((3, height, width), np.uint8), np.full((height, width), BACKGROUND, np.uint8)
    pixels[1] = pixels[0, top:bottom, left:right] = 255
    labels[top:bottom, left:right] = RECTANGLE
    picture = stoker.Image(pixels) if kind == "image" else stoker.Video(np.stack([pixels] * 2, 1))
    corners = np.array([[left, top, right, bottom], [0, 0, width, height]], np.float32)
    boxes = stoker.Boxes(corners, (height, width))
    return stoker.Sample({"picture": picture, "mask": stoker.Mask(labels), "boxes": boxes})


def random_step(rng, size, with_foreign):
    """A step's config, and the most that it can magnify a picture of `size`, or None if it only moves pixels."""
    to = rng.integers(30, 100, 2).tolist()
    zoom = max(to[0] / size[0], to[1] / size[1])
    crop_zoom = max(to) / min(*size, math.sqrt(0.6 * 0.75 * size[0] * size[1]))
    choices = [
        ({"_name_": "resize", "size": to}, zoom),
        ({"_name_": "resize", "size": to[0]}, to[0] / min(size)),
        ({"_name_": "random_crop", "size": to}, None),
        ({"_name_": "center_crop", "size": to}, None),
        ({"_name_": "random_resized_crop", "size": to, "scale": [0.6, 1]}, crop_zoom),
        ({"_name_": "random_stretch"}, 1.52),
        ({"_name_": "hflip", "p": 0.8}, None),
    ]
    if with_foreign:
        choices += [
            (v2_step("Resize", size=to), zoom),
            (v2_step("RandomResizedCrop", size=to, scale=[0.6, 1]), crop_zoom * 1.05),
            (v2_step("RandomCrop", size=to, pad_if_needed=True), None),
            (v2_step("CenterCrop", size=to), None),
            (v2_step("Pad", padding=rng.integers(0, 9, 4).tolist()), None),
            (v2_step("RandomHorizontalFlip", p=0.8), None),
            (v2_step("RandomVerticalFlip", p=0.8), None),
        ]
    return choices[rng.integers(len(choices))]


def after_a_random_chain(seed, kind, with_foreign):
    """The sample, and how many pixels its mask's edges and its picture's edges may have moved by rounding."""
    rng = np.random.default_rng(seed)
    sample, slack, blur, unread = painted(rng, kind), 0.0, 0.5, 0.0
    for _ in range(rng.integers(1, 6)):
        step, zoom = random_step(rng, sample.size, with_foreign)
        rounding, zoom = (0.5, zoom) if zoom else (0.0, 1)  # of each resampling; fused steps share one
        if "_target_" in step:
            slack, blur, unread = (slack + unread) * zoom + rounding, (blur + unread) * zoom + rounding, 0.0
        else:
            slack, blur, unread = slack * zoom, blur * zoom, max(unread, rounding)
        sample = run({"step": step}, sample, int(rng.integers(1000)))
    return sample, slack + 0.01, blur + 0.5


def fills(marked, box, slack):
    """Whether the marked pixels are those whose centres lie in the box, leaving aside those near its edge."""
    y, x = torch.arange(marked.shape[-2])[:, None] + 0.5, torch.arange(marked.shape[-1]) + 0.5
    depth = torch.minimum(torch.minimum(x - box[0], box[2] - x), torch.minimum(y - box[1], box[3] - y))
    return bool(marked[..., depth > slack].all() and not marked[..., depth < -slack].any())


@pytest.mark.parametrize("kind", ["image", "video"])
@pytest.mark.parametrize("with_foreign", [False, True], ids=["own", "mixed"])
def test_a_rectangle_its_mask_and_its_box_coincide_after_any_chain(kind, with_foreign):
    noticed, seeds = 0, range(150)
    for seed in seeds:
        sample, slack, blur = after_a_random_chain(seed, kind, with_foreign)
        picture, mask, (box, whole) = sample["picture"], sample["mask"], sample["boxes"]
        assert picture.shape[-2:] == mask.shape == sample.raw("boxes").size, seed
        assert set(mask.unique().tolist()) <= {BACKGROUND, RECTANGLE, VOID}, seed
        assert fills(mask == RECTANGLE, box, slack), seed
        assert fills(picture[0] > 127, box, blur), seed
        assert fills(mask != VOID, whole, slack), seed
        assert fills(picture[1] > 127, whole, blur), seed
        noticed += not fills(mask == RECTANGLE, box + (2 if with_foreign else 1), slack)
    assert noticed > 0.75 * len(seeds), "the check is too loose to notice a box that has moved"


def smooth(height, width, frames=None):
    """Waves that change by at most 8 grey levels a pixel, and differ in each channel and frame."""
    y, x = np.mgrid[:height, :width]
    phases = np.arange(3 * (frames or 1)).reshape(3, -1, 1, 1)
    waves = np.rint(128 + 60 * np.sin(y / 8 + phases) + 60 * np.cos(x / 8 + 2 * phases)).astype(np.uint8)
    return waves if frames else waves[:, 0]


def noise(*shape):
    return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)


def distance(left, right):
    return (left.float() - right.float()).abs()


@pytest.mark.parametrize("kind", ["image", "video"])
def test_fused_steps_match_reading_the_pixels_after_every_step(kind):
    """Within 2 grey levels on average and 8 anywhere, away from edges; a shift of one pixel is not."""
    shifted = []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        picture = stoker.Image(smooth(70, 90)) if kind == "image" else stoker.Video(smooth(70, 90, 2))
        values = {"picture": picture, "mask": stoker.Mask(np.zeros((70, 90), np.uint8))}
        fused, unfused = stoker.Sample(values), stoker.Sample(values)
        for number in range(rng.integers(2, 5)):
            step = {f"step{number}": random_step(rng, fused.size, False)[0]}
            fused, unfused = run(step, fused, seed), run(step, unfused, seed).load()
        assert fused.raw("picture").tensor is None, "the fused steps read no pixel"
        # Step by step, padding bleeds into its neighbours, and a crop forgets what lay beyond it.
        padding = pad((fused["mask"] == VOID).float()[None], (5, 5, 5, 5), value=1)
        inner = torch.nn.functional.max_pool2d(padding, 11, 1)[0] == 0
        error = distance(fused["picture"], unfused["picture"])[..., inner]
        assert error.mean() < 2 and error.max() <= 8, seed
        shifted.append(distance(fused["picture"].roll((1, 1), (-2, -1)), unfused["picture"])[..., inner].mean())
    assert np.mean(np.array(shifted) >= 2) > 0.9


def test_crops_pads_and_flips_fuse_without_changing_a_bit():
    steps = {
        "random_crop": {"size": [40, 80], "fill": [1, 2, 3]},
        "hflip": {"p": 1},
        "center_crop": {"size": [51, 61], "fill": 9},
    }
    for seed in range(10):
        fused = run(steps, stoker.Sample({"image": stoker.Image(noise(3, 50, 50))}), seed)
        unfused = stoker.Sample({"image": stoker.Image(noise(3, 50, 50))})
        for name, step in steps.items():
            unfused = run({name: step}, unfused, seed).load()
        assert torch.equal(fused["image"], unfused["image"])
        assert {1, 9} <= set(fused["image"][0].unique().tolist())


@pytest.mark.parametrize("size", [(31, 40), (60, 80), (61, 79), (97, 45), (150, 333)])
def test_stretch_crop_and_flip_are_within_one_grey_level_of_torch(size):
    pixels = noise(3, 60, 80)
    windows = [Window.resize((60, 80), size), Window.crop(size, -3, 5, 30, 50, fill=128), Window.flip((30, 50))]
    fused = stoker.Image(pixels).warp(functools.reduce(Window.then, windows)).read()

    def reference(**options):
        resized = interpolate(torch.from_numpy(pixels)[None].float(), size, mode="bilinear", **options)[0]
        return pad(resized, (0, 50, 3, 0), value=128)[:, :30, 5:55].flip(-1)

    assert distance(fused, reference(antialias=True)).max() <= 1
    if size != (60, 80):
        assert distance(fused, reference(align_corners=True)).max() > 2


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int64, bool])
@pytest.mark.parametrize("size", [(1, 1), (7, 200), (30, 40), (45, 1), (97, 45), (120, 160)])
def test_masks_are_resized_as_nearest_exact_does(size, dtype):
    labels = (noise(60, 80) % 2 if dtype is bool else noise(60, 80)).astype(dtype)
    resized = stoker.Mask(labels).warp(Window.resize((60, 80), size)).read()
    rows, columns = ((2 * np.arange(new) + 1) * old // (2 * new) for new, old in zip(size, (60, 80), strict=True))
    assert np.array_equal(resized, labels[rows][:, columns])
    if size == (30, 40):
        planes = torch.from_numpy(labels)[None, None].float()
        assert torch.equal(resized.float(), interpolate(planes, size, mode="nearest-exact")[0, 0])
        assert not torch.equal(resized.float(), interpolate(planes, size, mode="nearest")[0, 0])


TYPES = [np.uint8, np.int16, ">u2", np.int32, np.int64, np.float16, np.float32, np.float64]


@pytest.mark.parametrize("kind", [stoker.Image, stoker.Mask])
@pytest.mark.parametrize("other", TYPES)
@pytest.mark.parametrize("dtype", TYPES)
def test_pixels_of_any_type_are_resized_alike_whatever_shares_their_batch(kind, dtype, other):
    pixels = noise(3, 12, 16) if kind is stoker.Image else noise(12, 16)
    window = Window.resize((12, 16), (9, 21)).then(Window.crop((9, 21), -1, 2, 8, 25))
    rows = [kind(pixels.astype(own)).warp(window) for own in (dtype, other, np.uint8)]
    batch = stoker.Column("pixels", rows[:2], [0, 1]).stack().tensor.double()
    assert torch.equal(batch[0], rows[0].read().double())
    assert (batch - rows[2].read()).abs().max() <= (kind is stoker.Image)


@pytest.mark.parametrize(("dtype", "void"), [(bool, 255), (np.int8, 255), (np.uint8, -100), (np.uint8, 1000)])
def test_a_mask_is_padded_with_a_void_that_its_type_cannot_hold(dtype, void):
    mask = stoker.Mask(np.array([[0, 1]], dtype), void)
    assert mask.warp(Window.crop((1, 2), 0, 0, 1, 3)).read().tolist() == [[0, 1, void]]
    assert mask.warp(stoker.Projection.affine((1, 2), shift=(-1, 0))).read().tolist() == [[1, void]]
    assert mask.read().max() == 1


@pytest.mark.parametrize("dtype", [np.int16, np.int32, np.uint32])
def test_the_largest_value_of_a_type_survives_resizing(dtype):
    image = stoker.Image(np.full((3, 4, 4), np.iinfo(dtype).max, dtype))
    assert (image.warp(Window.resize((4, 4), (7, 5))).read().numpy() == np.iinfo(dtype).max).all()


def test_shrinking_a_lot_averages_fine_detail_and_keeps_the_picture_in_place():
    stripes = np.zeros((3, 400, 600), np.uint8)
    stripes[..., ::4] = 240
    assert (stoker.Image(stripes).warp(Window.resize((400, 600), (50, 75))).read()[..., 1:-1] == 60).all()
    waves = torch.from_numpy(smooth(200, 300))
    shrunk = stoker.Image(waves).warp(Window.resize((200, 300), (61, 70))).read()
    reference = interpolate(waves[None].float(), (61, 70), mode="bilinear", antialias=True)[0]
    assert distance(shrunk, reference).max() < 1 < distance(shrunk, reference.roll(1, -1)).mean()


@pytest.mark.parametrize("shrink", [1.1, 1.5, 1.9, 2.5, 7.3])
@pytest.mark.parametrize("period", [2, 3, 5])
@pytest.mark.parametrize("step", ["resize", "random_resized_crop"])
def test_shrunk_stripes_are_antialiased_as_torchvision_does(step, period, shrink):
    y, x = np.mgrid[:380, :380]
    stripes = 255 * np.stack([x % period == 0, y % period == 0, (x + y) % period == 0]).astype(np.uint8)
    side, whole = round(380 / shrink), {"scale": [1, 1], "ratio": [1, 1]} if step != "resize" else {}
    shrunk = run({step: {"size": side, **whole}}, _of(stripes))["image"]
    assert distance(shrunk, v2.Resize(side, antialias=True)(torch.from_numpy(stripes))).max() <= 1
    assert distance(shrunk, v2.Resize(side, antialias=False)(torch.from_numpy(stripes))).max() > 8


@pytest.mark.parametrize("size", [(1, 1), (1, 9), (9, 1), (2, 40_000), (40_000, 2)])
@pytest.mark.parametrize("to", [(1, 1), (5, 1), (3, 33_000), (33_000, 3)])
def test_thin_and_very_long_pictures_can_be_resized_and_mirrored(size, to):
    window = Window.resize(size, to).then(Window.flip(to))
    for value in (stoker.Image(np.full((3, *size), 9, np.uint8)), stoker.Mask(np.full(size, 9, np.uint8))):
        assert (value.warp(window).read() == 9).all()
        assert (value.warp(Window.flip(size)).read() == 9).all()


def test_a_long_mask_is_resized_exactly_to_its_far_end():
    labels = noise(2, 20_000)
    resized = stoker.Mask(labels).warp(Window.resize((2, 20_000), (2, 15_000))).read()
    assert np.array_equal(resized, labels[:, (2 * np.arange(15_000) + 1) * 2 // 3])


def test_a_fill_is_rounded_to_bytes_and_refused_outside_them():
    step = {"center_crop": {"size": 3, "fill": [123.675, 116.28, 103.53]}}
    sample = run(step, stoker.Sample({"image": stoker.Image(noise(3, 1, 1))}))
    assert sample["image"][:, 0, 0].tolist() == [124, 116, 104]
    with pytest.raises(stoker.ConfigError, match="0 to 255"):
        run({"center_crop": {"size": 3, "fill": -1}}, stoker.Sample({"image": stoker.Image(noise(3, 1, 1))}))["image"]


def test_a_crop_that_misses_the_picture_is_all_padding_and_its_boxes_have_no_area():
    sample = painted(np.random.default_rng(0), "image").warp(Window.crop((40, 40), 200, 200, 8, 8, fill=5))
    assert (sample["picture"] == 5).all() and (sample["mask"] == VOID).all()
    assert torch.equal(sample["boxes"][:, :2], sample["boxes"][:, 2:])


@pytest.mark.parametrize("void", [255, 0, 19])
@pytest.mark.parametrize(
    "transform",
    [
        v2.Pad(4, fill=1),
        v2.Pad(4, fill={tv_tensors.Image: 1, tv_tensors.Mask: 255}),
        v2.CenterCrop(50),
        v2.RandomCrop(50, pad_if_needed=True),
        v2.RandomZoomOut(side_range=(1.5, 2), p=1),
        v2.RandomRotation((30, 40)),
        v2.RandomAffine(0, scale=(0.5, 0.6)),
        v2.RandomPerspective(p=1),
        v2.ElasticTransform(alpha=300),
    ],
    ids=lambda transform: type(transform).__name__,
)
def test_torchvision_pads_masks_with_void_and_not_with_a_class(transform, void):
    image, mask = stoker.Image(np.full((3, 40, 40), 255, np.uint8)), stoker.Mask(np.full((40, 40), 7, np.uint8), void)
    sample = run([transform], stoker.Sample({"image": image, "mask": mask}))
    assert set(sample["mask"].unique().tolist()) == {7, void}
    assert ((sample["mask"] == 7) == (sample["image"][0] > 127)).float().mean() > 0.97
    assert sample.raw("mask").void == void


def test_torchvision_resizes_masks_about_the_same_centres_as_images():
    labels = noise(60, 80)
    resized = run([v2.Resize((30, 40))], stoker.Sample({"mask": stoker.Mask(labels)}))["mask"]
    assert np.array_equal(resized, labels[1::2, 1::2])


@pytest.mark.parametrize("size", [(91, 93), (92, 94), (93, 31), (33, 95), (37, 39)])
def test_torchvisions_centre_crop_keeps_boxes_on_their_pixels_when_it_pads(size):
    for seed in range(4):
        both = v2.Compose([v2.RandomHorizontalFlip(p=1), v2.CenterCrop(size), v2.ClampBoundingBoxes()])
        sample = run([both], painted(np.random.default_rng(seed), "image"))
        assert fills(sample["picture"][0] > 127, sample["boxes"][0], 0)
        assert fills(sample["mask"] == RECTANGLE, sample["boxes"][0], 0)


def test_geometry_leaves_the_source_arrays_unchanged():
    pixels = noise(3, 20, 20)
    sample = run({"hflip": {"p": 1}, "erase": v2_step("RandomErasing", p=1, inplace=True)}, _of(pixels))
    _of(pixels)["image"].zero_()
    assert np.array_equal(pixels, noise(3, 20, 20)) and not np.array_equal(sample["image"], pixels[..., ::-1])


def _of(pixels):
    return stoker.Sample({"image": stoker.Image(pixels)})


def test_a_mask_stays_on_its_image_under_a_resized_crop_that_is_not_fused():
    blocks = (noise(6, 8) > 127).repeat(10, 0).repeat(10, 1).astype(np.uint8)
    crop = v2.RandomResizedCrop(16, interpolation=v2.InterpolationMode.NEAREST_EXACT)
    sample = stoker.Sample({"image": stoker.Image(np.stack([blocks] * 3)), "mask": stoker.Mask(blocks)})
    sample = run([v2.Compose([v2.Lambda(lambda value: value), crop])], sample)
    assert sample["mask"].equal(sample["image"][0]) and sample["mask"].float().std() > 0


def test_edited_and_turned_pictures_are_the_same_in_a_padded_batch_as_alone():
    images = [stoker.Image(noise(3, 9, 12)).edit(stoker.Edit.brightness(1.3)), stoker.Image(noise(3, 12, 9))]
    images[1] = images[1].warp(stoker.Projection.affine((12, 9), 30))
    expected = [pad(images[0].read(), (0, 0, 0, 3), value=7), pad(images[1].read(), (0, 3), value=7)]
    assert stoker.Column("image", images, [0, 1]).pad(fill=7).tensor.equal(torch.stack(expected))


@pytest.mark.parametrize("kind", [stoker.Image, stoker.Mask])
def test_a_second_fixed_resize_of_a_file_starts_from_the_first(tmp_path, kind):
    PIL.Image.fromarray(noise(40, 60)).save(tmp_path / "a.png")
    small = kind.open(tmp_path / "a.png").warp(Window.resize((40, 60), (4, 6), fixed=True))
    again = Window.resize((4, 6), (20, 30), fixed=True)
    assert small.warp(again).read().equal(kind(small.read()).warp(again).read())


def test_a_crop_far_larger_than_any_picture_shows_it_as_one_pixel():
    crop = Window.crop((6, 8), -1e12, -1e12, 2e12, 2e12, to=(3, 3))
    assert (
        stoker.Image(np.full((3, 6, 8), 9, np.uint8)).warp(crop).read()[0].flatten().tolist() == [0] * 4 + [9] + [0] * 4
    )


@pytest.mark.parametrize("order", [(1, 0, 2, 3), (1, 2, 3, 0)])
def test_the_channels_of_a_tensor_of_frames_are_found(order):
    frames = torch.from_numpy(noise(3, 5, 6, 8))
    assert stoker.Video(frames.permute(order)).read().equal(frames)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: stoker.Image(PIL.Image.new("RGB", (2, 2))), "stoker.Image takes no Pillow image"),
        (lambda: stoker.Image.open("a.png", bit_depth=32), "expected 8 to 16"),
        (lambda: stoker.Video(noise(5, 3, 4, 3)), "which axis of .* has the channels"),
        (lambda: stoker.Video(noise(3, 5, 4, 4)).times(), "only a video from Video.open"),
        (lambda: stoker.Video(noise(2, 3, 5, 4, 4)).select(np.arange(2)), "from one clip"),
    ],
)
def test_media_refuse_what_they_would_have_to_guess(mistake, message):
    with pytest.raises((stoker.ConfigError, ValueError), match=message):
        mistake()
