"""A Hugging Face `Dataset` gives what it would decode itself, with its photographs decoded by Stoker."""

import io

import PIL.Image
import pytest
import torch
from torch.utils import data as torch_data
from torchvision.transforms import v2

import stoker
from stoker.plugins.geometry import CenterCrop
from tests.batches import assert_identical
from tests.images import exif
from tests.pipeline.fuse.pictures import picture

datasets = pytest.importorskip("datasets")

PLAIN = 4


def encoded(image, kind="JPEG", **options):
    image.resize((48, 48)).save(file := io.BytesIO(), kind, **options)
    return {"bytes": file.getvalue(), "path": None}


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "a.jpg").write_bytes(encoded(picture(0))["bytes"])
    cells = [{"bytes": None, "path": str(tmp_path / "a.jpg")}, encoded(picture(1)), encoded(picture(2), exif=exif(6))]
    cells += [encoded(picture(3), dpi=(72, 200)), encoded(picture(4), "PNG"), encoded(picture(5).convert("CMYK"))]
    cells += [encoded(picture(6).convert("L"))]
    columns = {"image": cells, "mask": [encoded(picture(7).convert("L"))] * 7, "label": range(7), "name": [*"abcdefg"]}
    return (
        datasets.Dataset.from_dict(columns).cast_column("image", datasets.Image()).cast_column("mask", datasets.Image())
    )


def batches(dataset, *steps, **options):
    return list(stoker.Loader(dataset, steps, batch_size=4, num_workers=0, **options))


@pytest.mark.parametrize("steps", [[], [CenterCrop(20)], [v2.CenterCrop(20)]])
def test_only_what_stoker_is_unsure_of_is_left_to_datasets(photos, steps, monkeypatch):
    features, view = photos.features.copy(), torch_data.Subset(photos.shuffle(0), range(6, -1, -1))
    expected, decoded, decode = batches(view, *steps, fuse=False), [], datasets.Image.decode_example
    monkeypatch.setattr(
        datasets.Image, "decode_example", lambda *own, **more: decoded.append(1) or decode(*own, **more)
    )
    assert_identical(batches(view, *steps), expected)
    assert len(decoded) == 2 * len(photos) - PLAIN
    assert photos.features == features and isinstance(photos[1]["image"], PIL.Image.Image)


def test_a_transform_and_a_collate_fn_get_pillows_images(photos):
    def kinds(images):
        return [type(image).__module__[:3] for image in images]

    assert batches(photos, collate_fn=lambda rows: kinds(row["image"] for row in rows)) == [["PIL"] * 4, ["PIL"] * 3]
    loader = stoker.Loader(photos, batch_size=7, num_workers=0)
    assert next(iter(loader))["image"].shape == (7, 3, 48, 48)
    photos.set_transform(lambda rows: {"kind": kinds(rows["image"])})
    assert list(loader) == [{"kind": ["PIL"] * 7}]


def test_the_manuals_transform_gives_what_the_usual_one_gives(photos):
    transform = v2.Compose([v2.CenterCrop(20), v2.PILToTensor()])
    fused, photos = stoker.fuse(transform), photos.select(range(1, 3))
    usual = photos.with_transform(lambda rows: {"image": [transform(image) for image in rows["image"]]})
    fast = photos.cast_column("image", datasets.Image(decode=False))
    fast.set_transform(lambda rows: {"image": [fused(stoker.Image(cell["bytes"])) for cell in rows["image"]]})
    assert torch.equal(batches(fast)[0]["image"], batches(usual)[0]["image"])
