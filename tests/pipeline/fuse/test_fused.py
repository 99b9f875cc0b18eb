"""`stoker.fuse` against the transform that it was given, with the same seed."""

import pickle

import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest
import torch
import torchvision
from timm.data import auto_augment, create_transform
from torchvision import transforms as v1
from torchvision.transforms import v2

import stoker
from benchmarks.recipes import RECIPES
from stoker.media import kernel
from tests.pipeline.fuse.pictures import picture, seeded, values

NEAREST, BILINEAR, BICUBIC = (v1.InterpolationMode(name) for name in ("nearest", "bilinear", "bicubic"))
PICTURES = [picture(seed) for seed in range(4)]
GREY = PICTURES[0].convert("L").convert("RGB")
LEVEL = 1 / 255 / 0.229  # of a normalised value, at the least

# Each with the ends of its range.
OPERATIONS = [
    *(("Resize", size, how) for size in (40, (200, 33), [61]) for how in (BILINEAR, BICUBIC)),
    ("Resize", 80, BILINEAR, 90),
    *(("CenterCrop", size) for size in (31, 32, (95, 101))),
    *(("RandomResizedCrop", size, (0.01, 1), (0.5, 2), how) for size in (32, (70, 50)) for how in (BILINEAR, BICUBIC)),
    *(("RandomResizedCrop", 32, (0.9, 1), ratio) for ratio in ((0.3, 0.5), (2, 3))),
    *(("RandomCrop", *rest) for rest in ((50,), (90, 4), ((100, 130), (1, 2), True, 77))),
    *(("Pad", padding, 9) for padding in (3, [1, 5], [1, 2, 3, 4])),
    ("RandomHorizontalFlip",),
    ("RandomVerticalFlip",),
    *(("RandomRotation", degrees, how) for degrees, how in ((180, NEAREST), (180, BILINEAR), ((90, 90), BILINEAR))),
    ("RandomRotation", 45, BILINEAR, False, (10, 20), (200, 100, 0)),
    *(("RandomAffine", 30, (0.2, 0.3), (0.5, 2), (-40, 40, -20, 20), how, 128) for how in (NEAREST, BILINEAR)),
    *(("RandomPerspective", scale, 0.9) for scale in (0, 0.3, 0.8)),
    *(("ColorJitter", *(0,) * which, (end, end)) for which in range(3) for end in (0, 0.1, 0.6, 1.5, 1.99, 2)),
    *(("ColorJitter", 0, 0, 0, (end, end)) for end in (-0.5, -0.1, 0.001, 0.33, 0.5)),
    ("ColorJitter", 0.4, 0.4, 0.4, 0.1),
    ("Grayscale", 3),
    *((name, 0.8) for name in ("RandomGrayscale", "RandomInvert", "RandomAutocontrast", "RandomEqualize")),
    *(("RandomSolarize", threshold, 0.8) for threshold in (0, 100.5, 255)),
    *(("RandomPosterize", bits, 0.8) for bits in (1, 5, 8)),
    *(("RandomAdjustSharpness", factor, 0.8) for factor in (0, 0.5, 1, 1.99, 3)),
    *(("GaussianBlur", *rest) for rest in ((9, 0.1), (9, (0.3, 2)), ((3, 23), 5))),
]
POLICIES = [
    *(("RandAugment", 1, magnitude, 31, how, 128) for magnitude, how in ((0, NEAREST), (9, NEAREST), (30, BILINEAR))),
    ("TrivialAugmentWide", 31, BILINEAR),
    ("TrivialAugmentWide", 2),
    *(("AutoAugment", policy) for policy in v1.AutoAugmentPolicy),
]


def differences(transform, inputs, seeds):
    """In the mean, for each seed. The type, the shape and the draws must be the original's."""
    fused, found = stoker.fuse(transform), []
    for seed in range(seeds):
        given = inputs[seed % len(inputs)]
        (expected, draws), (result, own_draws) = seeded(seed, transform, given), seeded(seed, fused, given)
        assert (type(result), own_draws) == (type(expected), draws)
        assert getattr(result, "dtype", None) == getattr(expected, "dtype", None)
        assert values(result).shape == values(expected).shape
        found.append(np.abs(values(result) - values(expected)).mean())
    return np.array(found)


@pytest.mark.parametrize("version", [v1, v2], ids=["v1", "v2"])
@pytest.mark.parametrize("form", ["pillow", "tensor"])
def test_each_operation_is_within_a_level_of_torchvisions(version, form):
    inputs = [own if form == "pillow" else v2.functional.pil_to_tensor(own) for own in (*PICTURES, GREY)]
    for name, *arguments in OPERATIONS + POLICIES:
        transform = getattr(version, name)(*arguments)
        assert "as it is" not in repr(stoker.fuse(transform))
        found = differences(transform, inputs, 45 if "Augment" in name else 5)
        # Equalising, which AutoAugment may do second, magnifies what the first operation rounded otherwise.
        assert (found.mean() if name == "AutoAugment" else found.max()) <= 1, transform


@pytest.mark.parametrize("magnitude", [0, 5, 10])
@pytest.mark.parametrize("style", [{}, {"interpolation": PIL.Image.BICUBIC}, {"interpolation": (2, 3)}])
def test_each_operation_is_within_a_level_of_timms(magnitude, style):
    for name in auto_augment.NAME_TO_OP:
        operation = auto_augment.AugmentOp(name, 0.9, magnitude, {"translate_const": 40, **style})
        assert ("as it is" in repr(stoker.fuse(operation))) == name.startswith("GaussianBlur")
        assert differences(operation, PICTURES, 4).max() <= 1, name


def test_the_comparison_notices_a_wrong_filter(monkeypatch):
    monkeypatch.setattr("stoker.pipeline.fuse.torchvision_rules.filter_of", lambda _: "bilinear")
    assert differences(v1.RandomRotation(30, BICUBIC), PICTURES, 2).min() > 1


WHOLE = {
    **{name: RECIPES[name] for name in ("basic", "evaluation", "trivial_augment", "timm", "jitter")},
    "timm's evaluation": lambda: create_transform(64),
    "timm's others": lambda: create_transform(
        64, is_training=True, auto_augment="original", interpolation="random", re_prob=0.9, re_mode="rand", vflip=0.5
    ),
    "timm's bytes": lambda: create_transform(64, is_training=True, use_prefetcher=True),
    "a preset": torchvision.models.ResNet50_Weights.DEFAULT.transforms,
    "a sequence": lambda: torch.nn.Sequential(
        v2.RGB(), v1.Resize(50, antialias=None), v2.ToTensor(), v1.Normalize(0.5, 0.5)
    ),
    "floats first": lambda: v1.Compose([v1.ToTensor(), v1.Resize(50), v1.CenterCrop(60), v1.Normalize([0.5], [0.25])]),
    "two resizes": lambda: v1.Compose([v1.Resize(30), v1.RandomResizedCrop(80), v1.ToTensor()]),
    "v2's types": lambda: v2.Compose(
        [v2.ToImage(), v2.Resize(40), v2.ToDtype(torch.float32, True), v2.RandomErasing(1, value="random")]
    ),
    "choices": lambda: v2.Compose(
        [
            v2.RandomChoice([v2.RandomInvert(1), v1.RandomChoice([v1.Pad(3), v1.Pad(5)], [1, 3])], [0.3, 0.7]),
            v2.RandomOrder([v2.Resize(50), v2.RandomPosterize(6), v2.RandomVerticalFlip()]),
            v1.ToTensor(),
        ]
    ),
}


@pytest.mark.parametrize("recipe", WHOLE)
def test_a_whole_recipe_is_fused_and_within_a_level(recipe):
    transform = WHOLE[recipe]()
    assert "as it is" not in repr(stoker.fuse(transform))
    level = 1 if "bytes" in recipe else LEVEL if "mean=" in repr(transform) else 1 / 255
    assert differences(transform, PICTURES, 24).mean() < level / 2


@pytest.mark.parametrize("recipe", ["trivial_augment", "timm", "jitter"])
def test_a_result_does_not_depend_on_the_kernel_or_on_who_decodes(recipe, tmp_path, monkeypatch):
    PICTURES[0].save(file := tmp_path / "a.jpg")
    fused = pickle.loads(pickle.dumps(stoker.fuse(RECIPES[recipe]())))
    expected = [seeded(seed, fused, PIL.Image.open(file))[0] for seed in range(12)]
    for compiled in (kernel.compiled, None):
        monkeypatch.setattr(kernel, "compiled", compiled)
        assert all(seeded(seed, fused, stoker.Image.open(file))[0].equal(expected[seed]) for seed in range(12))


class OwnFlip(v1.RandomHorizontalFlip):
    def forward(self, image):
        return image.rotate(180)


@pytest.mark.parametrize(
    ("parts", "unknown"),
    [
        ([v1.CenterCrop(40), OwnFlip(), v1.RandomInvert(1), v1.ToTensor()], ["OwnFlip"]),
        ([v1.Resize(40, v1.InterpolationMode.LANCZOS), v1.Pad(2, padding_mode="edge")], ["Resize", "Pad"]),
        ([v1.RandomRotation(30, expand=True), v1.PILToTensor()], ["RandomRotation"]),
        ([v1.ToTensor(), v1.Normalize([0.5], [0.5]), v1.CenterCrop(200)], ["CenterCrop"]),
        ([v1.ToTensor(), v1.Lambda(torch.neg), v1.Normalize([1], [2])], ["Lambda", "Normalize"]),
        ([v1.ToTensor(), v1.RandomErasing(1), v1.RandomHorizontalFlip(1)], ["RandomHorizontalFlip"]),
        ([v1.Grayscale(), v1.CenterCrop(9)], ["Grayscale", "CenterCrop"]),
        ([v1.ColorJitter(saturation=9), v1.RandomAdjustSharpness(9)], ["ColorJitter", "RandomAdjustSharpness"]),
        (
            [v1.PILToTensor(), v1.RandomAffine(0, scale=(2, 2)), v1.Resize(9, antialias=False)],
            ["RandomAffine", "Resize"],
        ),
        ([v2.ToImage(), v2.ToDtype(torch.float16)], ["ToDtype"]),
    ],
)
def test_what_is_not_known_exactly_runs_as_it_is_in_its_place(parts, unknown):
    lines = repr(stoker.fuse(v1.Compose(parts))).splitlines()
    assert [line.split(":")[0].strip() for line in lines if "as it is" in line] == unknown
    assert differences(v1.Compose(parts), PICTURES, 3).max() < 1e-6


@pytest.mark.parametrize("mode", ["L", "RGBA", "P"])
def test_other_kinds_of_picture_get_the_original(mode):
    transform = v1.Compose([v1.RandomResizedCrop(20), v1.ToTensor()])
    assert differences(transform, [PICTURES[0].convert(mode)], 2).max() == 0


def test_stokers_pictures_are_transformed_wherever_they_lie_and_its_masks_refused():
    fused, pixels = stoker.fuse(v2.Resize((4, 5))), np.zeros((3, 8, 8), np.uint8)
    assert fused({"image": stoker.Image(pixels)})["image"].size == (5, 4)
    assert fused(stoker.Image(pixels[:1])).shape == (1, 4, 5)
    with pytest.raises(stoker.ConfigError, match=r"cannot take a stoker\.Mask"):
        fused(stoker.Image(pixels), stoker.Mask(pixels[0]))


def test_a_later_transform_still_finds_the_pictures_exif(tmp_path):
    exif = PIL.Image.Exif()
    exif[0x112] = 6
    PICTURES[0].save(tmp_path / "a.jpg", exif=exif)
    fused = stoker.fuse(v1.Compose([v1.Resize((30, 40)), PIL.ImageOps.exif_transpose]))
    assert fused(PIL.Image.open(tmp_path / "a.jpg")).size == (30, 40)


def test_neither_the_picture_nor_the_transform_is_changed_and_a_new_setting_counts():
    pixels, transform = v2.functional.pil_to_tensor(PICTURES[0]), v2.Compose([v2.RandomInvert(1), v2.CenterCrop(9)])
    before, fused = (pixels.clone(), repr(transform)), stoker.fuse(transform)
    assert fused(pixels).shape == (3, 9, 9) and pixels.equal(before[0]) and repr(transform) == before[1]
    transform.transforms[1].size = 5, 6
    assert fused(pixels).shape == (3, 5, 6)
