"""Each parser of Stoker's own gives the right value or a `DataError`, whatever is done to a small file."""

import random

import cv2
import numpy as np
import PIL.Image
import pytest

import stoker
from stoker.media.image import exif
from tests.images import LABELS, PIXELS
from tests.videos import write_video

ROUNDS = 120
_NUMBERS = (b"\0\0\0\0", b"\xff\xff\xff\xff", b"\xff\xff\xff\x7f", b"\0\0\0\x80", b"\1\0\0\0")

pytestmark = pytest.mark.filterwarnings("ignore")  # libraries have their own words for damage


def damaged(content, rounds=ROUNDS, within=None):
    """With a bit flipped, an odd number written, the end cut off, or a part removed, repeated or moved."""
    rng = random.Random(0)
    for _ in range(rounds):
        changed, at = bytearray(content), rng.randrange(within or len(content))
        part = slice(at, at + rng.choice((1, 2, 4, 8, 40)))
        match rng.randrange(8):
            case 0 | 1:
                changed[at] ^= 1 << rng.randrange(8)
            case 2 | 3:
                number = rng.choice(_NUMBERS)
                changed[at : at + len(number)] = number
            case 4:
                del changed[at:]
            case 5:
                del changed[part]
            case 6:
                changed[at:at] = content[part]
            case _:
                del changed[part]
                changed[(to := rng.randrange(len(content))) : to] = content[part]
        yield bytes(changed)


def outcomes(path, content, read, **options):
    """What is read from the damaged files that are not refused by name. There must be some of both."""
    found, refusals = [], 0
    for number, changed in enumerate(damaged(content, **options)):
        (file := path.with_stem(f"{number}")).write_bytes(changed)
        try:
            found.append(read(file))
        except stoker.DataError as error:
            assert error.file == str(file)
            refusals += 1
    assert refusals and found
    return found


def tags(order, orientation):
    found = PIL.Image.Exif()
    found.endian = order
    found.update({0x010F: "maker", 0x0112: orientation, 0x0131: "software"})
    return found.tobytes()


@pytest.mark.parametrize("order", "<>")
def test_exif(order):
    assert [exif.orientation(tags(order, value)) for value in range(10)] == [1, *range(1, 9), 1]
    assert {1, 6} <= set(map(exif.orientation, damaged(tags(order, 6), 1000))) <= set(range(1, 9))


def test_a_jpeg_with_a_damaged_header_has_pillows_pixels(tmp_path):
    def read(file):
        pixels = stoker.Image.open(file, upright=False).read().permute(1, 2, 0)
        try:
            with PIL.Image.open(file) as image:
                return np.array_equal(pixels, image.convert("RGB"))
        except OSError:  # Pillow stumbles over metadata that the pixels do not need
            return np.array_equal(pixels, sound)

    PIL.Image.fromarray(PIXELS).save(path := tmp_path / "a.jpg", exif=tags("<", 6), dpi=(72, 72))
    content, sound = path.read_bytes(), cv2.imread(str(path), cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION)
    found = outcomes(path, content, read, rounds=400, within=content.index(b"\xff\xda") + 14)
    assert len(found) > 50 and all(found)


@pytest.mark.parametrize(("suffix", "mode"), [("png", "P"), ("tif", "I;16"), ("tif", "P"), ("gif", "P"), ("bmp", "P")])
def test_other_images_and_masks(tmp_path, suffix, mode):
    def read(file):
        image, mask = stoker.Image.open(file), stoker.Mask.open(file)
        return image.size == image.read().shape[1:] and len(mask.palette) % 3 == 0 and mask.read().ndim == 2

    image = PIL.Image.fromarray(LABELS[::8, ::8].astype(np.uint16) if mode == "I;16" else PIXELS[::8, ::8])
    (image.quantize(4) if mode == "P" else image).save(path := tmp_path / f"a.{suffix}")
    assert all(outcomes(path, path.read_bytes(), read, within=min(path.stat().st_size, 130)))


@pytest.mark.parametrize(("name", "codec"), [("a.avi", "mpeg4"), ("a.mp4", "libx264")])
def test_a_damaged_video_has_every_frame_that_it_announces(tmp_path, name, codec):
    def read(file):
        video = stoker.Video.open(file)
        return video.read().shape == video.shape and len(video.times()) == video.length

    path = write_video(tmp_path / name, 8, codec, {"g": "4", "bf": "1"}, size=(16, 16))
    assert all(outcomes(path, path.read_bytes(), read))
