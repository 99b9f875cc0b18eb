"""A picture of any depth, with or without transparency, becomes the RGB that a viewer shows, or is refused."""

import struct

import cv2
import numpy as np
import PIL.Image
import pytest

import stoker
from tests.images import GREY, LABELS, PIXELS, loaded, picture


def write_tiff(path, body, tags):
    tags = sorted(({256: 64, 257: 48, 259: 1, 273: 8, 278: 48, 279: len(body)} | tags).items())
    entries = b"".join(struct.pack("<2HI2H", tag, 3, 1, value, 0) for tag, value in tags)
    path.write_bytes(b"II*\0" + struct.pack("<I", 8 + len(body)) + body + bytes([len(tags), 0]) + entries + bytes(4))


@pytest.mark.parametrize("bits", [10, 12, 14])
@pytest.mark.parametrize(
    "name", ["grey.png", "grey.tif", "grey.pgm", "colour.png", "colour.tif", "colour.ppm", "alpha.png"]
)
def test_few_bits_in_sixteen_are_refused_until_the_depth_is_given(tmp_path, name, bits):
    expected, path = GREY if "grey" in name else PIXELS, tmp_path / name
    deep = expected[..., ::-1].astype(np.uint16) << bits - 8
    opaque = np.dstack([deep, np.full(LABELS.shape, 65535, np.uint16)])
    cv2.imwrite(str(path), deep[..., 0] if "grey" in name else opaque if "alpha" in name else deep)
    cache = stoker.Cache(tmp_path / "cache", keeps_media=True)
    assert np.array_equal(stoker.Image.open(path, cache, bit_depth=bits).read().permute(1, 2, 0), expected)
    assert np.array_equal(loaded(path, cache=cache, bit_depth=16), expected >> 16 - bits)
    with pytest.raises(stoker.DataError, match=f"{name}: .*dataset.bit_depth=12.* 16"):
        loaded(path, cache=cache)
    with pytest.raises(stoker.DataError, match="does not fit"):
        stoker.Image.open(path, bit_depth=bits - 1).read()


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_deep_colour_tiff_keeps_its_stored_pixels_under_any_orientation(tmp_path, orientation):
    body = (PIXELS.astype("<u2") << 4).tobytes()
    write_tiff(tmp_path / "a.tif", body, {258: 16, 262: 2, 274: orientation, 277: 3})
    assert np.array_equal(loaded(tmp_path / "a.tif", bit_depth=12, upright=False), PIXELS)


def test_a_depth_that_the_file_states_needs_no_setting(tmp_path, caplog):
    write_tiff(tmp_path / "packed.tif", b"\xff\xf8\0" * 32 * 48, {258: 12, 262: 1})
    write_tiff(tmp_path / "inverted.tif", b"\0\0\xff\x7f" * 32 * 48, {258: 16, 262: 0})
    assert [loaded(path)[0, :2, 0].tolist() for path in tmp_path.iterdir()] == [[255, 128]] * 2
    (tmp_path / "a.pgm").write_bytes(b"P5 64 48 4095\n" + (GREY[..., 0].astype(">u2") * 16).astype(">u2").tobytes())
    assert np.abs(loaded(tmp_path / "a.pgm") - GREY).max() <= 1
    picture(GREY[..., 0] // 8 * np.uint16(257)).save(tmp_path / "dark.png")
    assert np.array_equal(loaded(tmp_path / "dark.png"), GREY // 8)
    assert not caplog.text


@pytest.mark.parametrize("kind", [np.int8, np.int16, np.float32])
def test_signed_and_float_tiffs_are_refused(tmp_path, kind):
    assert cv2.imwrite(str(tmp_path / "a.tif"), LABELS.astype(kind) - 5)
    with pytest.raises(stoker.DataError, match=r"(signed|floating).*no known range"):
        loaded(tmp_path / "a.tif")


def pages(path, **options):
    picture(PIXELS).save(path, save_all=True, append_images=[picture(GREY)], **options)


@pytest.mark.parametrize(
    ("cause", "write"), [("pages", pages), ("bands", lambda path: picture(PIXELS).convert("RGBX").save(path))]
)
def test_a_tiff_with_more_than_one_picture_is_refused_until_that_is_accepted(tmp_path, cause, write):
    write(path := tmp_path / "a.tif")
    cache = stoker.Cache(tmp_path / "cache", keeps_media=True)
    assert np.array_equal(loaded(path, cache=cache, accept=[cause]), PIXELS)
    with pytest.raises(stoker.DataError, match=rf"a\.tif: .*dataset.accept=\[{cause}\]"):
        loaded(path, cache=cache)


@pytest.mark.parametrize("name", ["a.gif", "a.png", "a.webp"])
def test_an_animation_gives_its_first_frame(tmp_path, name):
    pages(tmp_path / name)
    assert np.abs(loaded(tmp_path / name) - PIXELS).mean() < 6


@pytest.mark.parametrize(("name", "mode"), [("a.png", "RGBA"), ("a.png", "LA"), ("a.tif", "RGBA"), ("a.webp", "RGBA")])
@pytest.mark.parametrize("ink", [0, 255])
def test_a_drawing_on_a_transparent_ground_shows(tmp_path, name, mode, ink):
    drawing = picture(np.dstack([np.full_like(PIXELS, ink), 11 * LABELS])).convert(mode)
    drawing.save(tmp_path / name, lossless=True)
    assert np.array_equal(loaded(tmp_path / name)[..., 1], 11 * LABELS if ink else 255 - 11 * LABELS)


def test_what_transparency_hides_is_white(tmp_path):
    is_shown = (LABELS > 11)[..., None]
    picture(np.dstack([PIXELS, is_shown * np.uint8(255)])).save(tmp_path / "cutout.png")
    assert np.array_equal(loaded(tmp_path / "cutout.png"), np.where(is_shown, PIXELS, 255))
    cv2.imwrite(str(tmp_path / "deep.png"), np.dstack([PIXELS[..., ::-1] * np.uint16(16), is_shown * np.uint16(65535)]))
    assert np.array_equal(loaded(tmp_path / "deep.png", bit_depth=12), np.where(is_shown, PIXELS, 255))
    keyed, palette = picture(LABELS), np.arange(72, dtype=np.uint8).reshape(24, 3)
    keyed.putpalette(palette.tobytes())
    keyed.save(tmp_path / "keyed.png", transparency=bytes(12))
    assert np.array_equal(loaded(tmp_path / "keyed.png"), np.where(is_shown, palette[LABELS], 255))


def test_an_alpha_channel_that_is_zero_throughout_hides_nothing(tmp_path):
    picture(np.dstack([PIXELS, 0 * LABELS])).save(tmp_path / "a.png")
    assert np.array_equal(loaded(tmp_path / "a.png"), PIXELS)


def test_a_dark_bitmap_of_five_bits_for_each_colour_is_not_taken_for_a_deep_one(tmp_path):
    header = struct.pack("<2sI4xI3I2H24x", b"BM", 58, 54, 40, 2, 1, 1, 16)
    (tmp_path / "a.bmp").write_bytes(header + struct.pack("<2H", 1, 2))
    assert loaded(tmp_path / "a.bmp").tolist() == [[[0, 0, 8], [0, 0, 16]]]


def test_ordinary_pictures_are_read_without_a_warning(tmp_path, caplog):
    cutout = np.dstack([PIXELS, np.full_like(LABELS, 255)]) * (LABELS > 11)[..., None]
    picture(cutout).save(tmp_path / "cutout.png")
    picture(PIXELS).convert("RGBA").save(tmp_path / "opaque.png", dpi=(72, 72))
    picture(PIXELS).convert("CMYK").save(tmp_path / "print.jpg", dpi=(300, 300))
    picture(PIXELS).save(tmp_path / "still.gif")
    pages(tmp_path / "phone.jpg", format="MPO")
    pages(tmp_path / "pyramid.tif", tiffinfo={254: 1})
    assert [loaded(path).shape for path in tmp_path.iterdir()] == [PIXELS.shape] * 6
    assert not caplog.text


def test_real_files_are_read_without_a_warning(real, tmp_path, caplog):
    photographs, videos = list(real.rglob("*.jpg")), [*real.rglob("*.avi"), *real.glob("video/*/*.m*")]
    assert photographs and len(videos) == 29
    for number, path in enumerate(photographs):
        stoker.Image.open(path, upright=True).verify()
        if number % 10 == 0:
            with PIL.Image.open(path) as image:
                image.save(copy := tmp_path / f"{number}.jpg", progressive=True)
            stoker.Image.open(copy).verify()
    assert all(stoker.Video.open(path).length for path in videos) and not caplog.text
