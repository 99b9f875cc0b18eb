"""Pillow images from a user's own data set keep the pixels that `DataLoader` would give."""

import numpy as np
import PIL.Image
import pytest
from torch.utils.data import DataLoader

import stoker
from tests.images import GREY, LABELS, PIXELS, exif, picture


class Opened:
    def __init__(self, path, key, transform=lambda image: image):
        self.path, self.key, self.transform = path, key, transform

    def __len__(self):
        return 1

    def __getitem__(self, index):
        with PIL.Image.open(self.path) as image:
            image.load()
            return {self.key: self.transform(image)}


@pytest.mark.parametrize(
    ("name", "key", "options"),
    [
        ("sideways.jpg", "image", {"exif": exif(6)}),
        ("stretched.png", "image", {"dpi": (200, 100)}),
        ("pages.tif", "image", {"save_all": True, "append_images": [picture(GREY)]}),
        ("lossy.jpg", "mask", {"exif": exif(3)}),
    ],
)
def test_nothing_is_turned_resized_refused_or_warned_of(tmp_path, caplog, name, key, options):
    picture(PIXELS if key == "image" else LABELS).save(path := tmp_path / name, **options)
    (batch,) = stoker.Loader(Opened(path, key), num_workers=0)
    (expected,) = DataLoader(Opened(path, key, np.array))
    assert np.array_equal(batch[key].movedim(1, -1) if key == "image" else batch[key], expected[key])
    assert not caplog.text


def test_the_step_to_rgb_neither_blanks_a_drawing_nor_darkens_twelve_bits():
    (batch,) = stoker.Loader([{"image": picture(np.dstack([0 * PIXELS, 11 * LABELS]))}], num_workers=0)
    assert np.array_equal(batch["image"][0, 0], 255 - 11 * LABELS)
    with pytest.raises(stoker.DataError, match=r"bit_depth=12 in stoker\.Image\.open"):
        list(stoker.Loader([{"image": picture(GREY[..., 0] * np.uint16(16))}], num_workers=0))


def test_a_pillow_tiff_and_its_mask_are_turned_alike(tmp_path):
    picture(LABELS).save(tmp_path / "a.tif", exif=exif(3))
    with PIL.Image.open(tmp_path / "a.tif") as image, PIL.Image.open(tmp_path / "a.tif") as mask:
        (batch,) = stoker.Loader([{"image": image, "mask": mask}], num_workers=0)
    assert np.array_equal(batch["image"][0, 0], LABELS[::-1, ::-1]) and np.array_equal(
        batch["mask"], batch["image"][0, :1]
    )


def test_a_truncated_file_that_pillow_has_only_opened_is_named(tmp_path):
    picture(PIXELS).save(path := tmp_path / "cut.bmp")
    path.write_bytes(path.read_bytes()[:-50])
    with PIL.Image.open(path) as image, pytest.raises(stoker.DataError, match=r"cut\.bmp: cannot be decoded"):
        list(stoker.Loader([image], num_workers=0))
