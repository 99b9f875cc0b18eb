"""A mask gives its class numbers however it was saved, or is refused."""

import cv2
import numpy as np
import pytest

import stoker
from tests.images import LABELS, PIXELS, exif, picture, png


@pytest.mark.parametrize("mode", ["L", "P", "LA", "RGB", "RGBA", "I;16"])
def test_a_mask_gives_its_class_numbers_however_it_is_stored(tmp_path, mode):
    image = picture(LABELS.astype(np.uint16) if mode == "I;16" else LABELS)
    if mode == "P":
        image.putpalette(bytes(reversed(range(72))))
    image.convert(mode).save(tmp_path / "a.png")
    assert np.array_equal(stoker.Mask.open(tmp_path / "a.png").read(), LABELS)


def test_masks_that_are_not_class_numbers_are_refused(tmp_path):
    picture(PIXELS).save(tmp_path / "colour.png")
    picture(LABELS.astype(np.uint16) * 100).save(tmp_path / "wide.png")
    cv2.imwrite(str(tmp_path / "deep.png"), np.dstack([LABELS] * 3).astype(np.uint16))
    picture(LABELS / np.float32(2)).save(tmp_path / "half.tif")
    causes = {"colour.png": "colour image", "wide.png": "0 to 2300", "deep.png": "16-bit", "half.tif": "whole numbers"}
    for name, cause in causes.items():
        with pytest.raises(stoker.DataError, match=cause):
            stoker.Mask.open(tmp_path / name).read()


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("paint", [0, 255])
@pytest.mark.parametrize("labels", [LABELS, 0 * LABELS])
def test_a_mask_in_the_alpha_channel_is_read(tmp_path, channels, paint, labels):
    picture(np.dstack([np.full_like(labels, paint)] * channels + [labels])).save(tmp_path / "a.png")
    assert np.array_equal(stoker.Mask.open(tmp_path / "a.png").read(), labels)


def test_a_grey_mask_that_an_optimiser_gave_a_palette_keeps_its_greys(tmp_path):
    image = picture(23 - LABELS)
    image.putpalette(np.arange(24, dtype=np.uint8)[::-1].repeat(3).tobytes())
    image.save(tmp_path / "a.png")
    assert np.array_equal(stoker.Mask.open(tmp_path / "a.png").read(), LABELS)


@pytest.mark.parametrize(
    ("depth", "row", "greys"), [(2, [0b00011100], [0, 85, 255, 0]), (4, [0x01, 0xF0], [0, 17, 255, 0])]
)
def test_a_grey_mask_that_an_optimiser_packed_into_fewer_bits_keeps_its_greys(tmp_path, depth, row, greys):
    (tmp_path / "a.png").write_bytes(png(4, 1, depth, rows=bytes([0, *row])))
    assert stoker.Mask.open(tmp_path / "a.png").read().tolist() == [greys]


def test_white_in_a_mask_of_one_bit_is_one_unless_it_is_said_to_be_void(tmp_path):
    picture(LABELS > 11).save(tmp_path / "a.png")
    cache = stoker.Cache(tmp_path / "cache", keeps_media=True)
    assert np.array_equal(stoker.Mask.open(tmp_path / "a.png", cache).read(), LABELS > 11)
    assert np.array_equal(stoker.Mask.open(tmp_path / "a.png", cache, white=255).read(), 255 * (LABELS > 11))


@pytest.mark.parametrize(
    ("name", "write", "cause"),
    [
        ("a.png", lambda path: picture(LABELS).save(path, "JPEG"), "lossy"),
        ("a.webp", lambda path: picture(LABELS).save(path), "lossy"),
        ("a.avif", lambda path: picture(LABELS).save(path, quality=95), "lossy"),
        ("a.jp2", lambda path: picture(LABELS).save(path, irreversible=True), "lossy"),
        ("a.tif", lambda path: picture(LABELS).save(path, compression="jpeg"), "lossy"),
        ("a.tif", lambda path: picture(LABELS).save(path, save_all=True, append_images=[picture(0 * LABELS)]), "pages"),
        ("a.png", lambda path: picture(LABELS).save(path, save_all=True, append_images=[picture(0 * LABELS)]), "pages"),
        ("a.png", lambda path: picture(np.dstack([LABELS, PIXELS[..., 0]])).save(path), "alpha"),
    ],
)
def test_a_mask_that_may_have_lost_labels_is_refused_until_that_is_accepted(tmp_path, name, write, cause):
    write(path := tmp_path / name)
    cache = stoker.Cache(tmp_path / "cache", keeps_media=True)
    error = np.abs(stoker.Mask.open(path, cache, accept=[cause]).read().numpy().astype(int) - LABELS)
    assert error.mean() <= (cause == "lossy")
    with pytest.raises(stoker.DataError, match=rf"{name}: .*dataset.accept=\[{cause}\]"):
        stoker.Mask.open(path, cache).read()


BLACK, RED, GREEN, BLUE = b"\0\0\0", b"\xff\0\0", b"\0\xff\0", b"\0\0\xff"


@pytest.mark.parametrize(
    ("palette", "used", "agrees"),
    [
        (BLACK + RED, [0, 1], True),
        (BLACK + RED + GREEN + BLUE, [0, 3], True),
        (BLACK + RED + BLUE, [0, 1], True),
        (BLACK + RED + BLUE, [0, 2], False),
        (RED + BLACK, [0, 1], False),
        (BLACK + RED + GREEN + RED, [3], False),
        (bytes([3, 3, 3, 0, 0, 0]), [0, 1], True),
    ],
)
@pytest.mark.parametrize("padding", [b"", BLACK * 5, bytes([3, 3, 3, 4, 4, 4])], ids=["none", "black", "ramp"])
def test_a_mask_is_refused_if_a_number_that_it_uses_has_another_colour_elsewhere(padding, palette, used, agrees):
    palettes = stoker.Palettes()
    palettes.compare("a.png", BLACK + RED + GREEN + padding, lambda: np.arange(3))
    if agrees:
        palettes.compare("b.png", palette, lambda: np.array(used))
    else:
        with pytest.raises(stoker.DataError, match=r"b\.png: .*a\.png.*dataset.accept=\[palettes\]"):
            palettes.compare("b.png", palette, lambda: np.array(used))


@pytest.mark.parametrize("suffix", ["png", "bmp", "tif", "gif"])
def test_a_masks_palette_is_red_green_and_blue_in_any_format(tmp_path, suffix):
    mask = picture(LABELS % 3)
    mask.putpalette(BLACK + RED + BLUE)
    mask.save(path := tmp_path / f"a.{suffix}")
    assert stoker.Mask.open(path).palette[:9] == BLACK + RED + BLUE


@pytest.mark.parametrize("last", [RED, bytes([9] * 3)], ids=["a colour", "a grey twice"])
def test_a_palette_that_only_begins_like_an_optimisers_gives_its_numbers(tmp_path, last):
    labels = LABELS % 2
    labels[1, 1] = 2
    (mask := picture(labels)).putpalette(BLACK + bytes([9] * 3) + last)
    mask.save(tmp_path / "a.png")
    assert np.array_equal(stoker.Mask.open(tmp_path / "a.png").read(), labels)


def test_a_grey_mask_with_a_transparent_background_gives_its_greys(tmp_path):
    picture(np.dstack([LABELS, (LABELS > 0) * np.uint8(255)])).save(tmp_path / "a.png")
    assert np.array_equal(stoker.Mask.open(tmp_path / "a.png").read(), LABELS)


def test_a_mask_is_turned_as_its_picture_by_default(tmp_path):
    picture(LABELS).save(path := tmp_path / "a.png", exif=exif(6))
    assert np.array_equal(stoker.Mask.open(path).read(), np.rot90(LABELS, -1))
    assert np.array_equal(stoker.Image.open(path).read()[0], np.rot90(LABELS, -1))
