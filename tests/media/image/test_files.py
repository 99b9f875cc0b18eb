"""Image files of every kind load as a viewer shows them, or are refused with the cause."""

import functools
import io
import struct
import tracemalloc
import zlib

import cv2
import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest
import torch

import stoker
from stoker import Window
from tests.images import GREY, LABELS, PIXELS, exif, loaded, picture, png


@pytest.mark.parametrize(
    ("name", "mode", "options", "tolerance"),
    [
        ("plain.jpg", "RGB", {"quality": 95}, 6),
        ("progressive.jpg", "RGB", {"quality": 95, "progressive": True}, 6),
        ("cmyk.jpg", "CMYK", {"quality": 95}, 6),
        ("cmyk.tif", "CMYK", {}, 0),
        ("grey.jpg", "L", {"quality": 95}, 2),
        ("grey.png", "L", {}, 0),
        ("grey alpha.png", "LA", {}, 0),
        ("alpha.png", "RGBA", {}, 0),
        ("alpha.webp", "RGBA", {"lossless": True, "exact": True}, 0),
        ("pläin.bmp", "RGB", {}, 0),
        ("really a png.jpg", "RGB", {"format": "PNG"}, 0),
    ],
)
def test_each_kind_of_image_loads_as_rgb(tmp_path, name, mode, options, tolerance):
    expected = GREY if mode.startswith("L") else PIXELS
    image = picture(expected).convert(mode)
    if mode.endswith("A"):
        image.putalpha(255)
    image.save(tmp_path / name, **options)
    assert np.abs(loaded(tmp_path / name) - expected).max() <= tolerance


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"subsampling": 0}])
def test_a_jpeg_gives_pillows_pixels_with_or_without_bytes_after_its_end(tmp_path, options):
    picture(PIXELS).save(tmp_path / "a.jpg", **options)
    (tmp_path / "b.jpg").write_bytes((tmp_path / "a.jpg").read_bytes() + b"\0trailer")
    with PIL.Image.open(tmp_path / "a.jpg") as image:
        assert np.array_equal(loaded(tmp_path / "a.jpg"), image) and np.array_equal(loaded(tmp_path / "b.jpg"), image)


@pytest.mark.parametrize("name", ["grey.png", "grey.tif", "grey.pgm", "colour.png", "colour.tif", "colour.ppm"])
def test_sixteen_bits_are_scaled_and_not_clipped(tmp_path, name):
    expected = GREY if name.startswith("grey") else PIXELS
    wide = expected.astype(np.uint16) * 257
    assert cv2.imwrite(str(tmp_path / name), wide[..., 0] if name.startswith("grey") else wide[..., ::-1])
    assert np.array_equal(loaded(tmp_path / name), expected)


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "a.tif", "packed.tif"])
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_the_stored_pixels_are_given_on_request_and_a_mask_is_turned_as_its_picture(tmp_path, name, orientation, mode):
    image = picture(PIXELS).convert(mode)
    options = {"compression": "tiff_lzw"} if name == "packed.tif" else {}
    image.save(tmp_path / name, exif=exif(orientation), **options)
    image.save(tmp_path / f"untagged {name}", **options)
    with PIL.Image.open(tmp_path / name) as tagged:
        assert tagged.getexif()[0x0112] == orientation
    assert np.array_equal(loaded(tmp_path / name, upright=False), loaded(tmp_path / f"untagged {name}"))
    for upright in (False, True) if mode == "L" and name != "a.webp" else ():
        mask = stoker.Mask.open(tmp_path / name, upright=upright, accept=["lossy"])
        assert np.array_equal(mask.read(), loaded(tmp_path / name, upright=upright)[..., 0])
        assert mask.orientation == stoker.Image.open(tmp_path / name, upright=upright).orientation == orientation


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "a.tif"])
def test_an_image_is_turned_as_a_viewer_turns_it_under_any_window(tmp_path, name, orientation):
    picture(PIXELS).save(tmp_path / name, exif=exif(orientation))
    with PIL.Image.open(tmp_path / name) as tagged:
        viewed = stoker.Image(np.array(PIL.ImageOps.exif_transpose(tagged)))
    size, cache = viewed.size, stoker.Cache(tmp_path / "cache", keeps_media=True)
    assert torch.equal(stoker.Image.open(tmp_path / name).read(), viewed.read())
    for windows in (
        [Window.crop(size, -2, 3.5, 30, 40, to=(21, 17), fill=9), Window.flip((21, 17))],
        [Window.resize(size, (20, 30), fixed=True)],
        [Window.resize(size, (20, 30), fixed=True), Window.crop((20, 30), 2, 7, 11, 13)],
    ):
        images = [viewed, *(stoker.Image.open(tmp_path / name, kept) for kept in (None, cache, cache))]
        expected, *turned = (functools.reduce(stoker.Image.warp, windows, image).read().int() for image in images)
        assert (turned[0] - expected).abs().max() <= 1
        assert torch.equal(turned[0], turned[1]) and torch.equal(turned[0], turned[2])


@pytest.mark.filterwarnings("ignore:.*EXIF")
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
@pytest.mark.parametrize("tags", [b"nonsense", b"MM\0*\0\0\0\x08\0\x09\x01", b"II*\0"])
def test_an_image_with_damaged_exif_is_left_as_it_is_stored(tmp_path, name, tags):
    picture(PIXELS).save(tmp_path / name, exif=b"Exif\0\0" + tags)
    assert torch.equal(*(stoker.Image.open(tmp_path / name, upright=upright).read() for upright in (True, False)))


@pytest.mark.filterwarnings("ignore:Truncated File Read")
@pytest.mark.parametrize("kept", [0, 0.01, 0.3, 0.7, 0.95])
@pytest.mark.parametrize("name", ["a.jpg", "progressive.jpg", "a.png", "a.webp", "a.bmp", "a.tif"])
def test_a_truncated_image_is_refused_by_name(tmp_path, name, kept):
    pixels = np.random.default_rng(0).integers(256, size=(48, 64, 3), dtype=np.uint8)
    picture(pixels).save(tmp_path / name, progressive=name.startswith("progressive"))
    content = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(content[: int(len(content) * kept)])
    with pytest.raises(stoker.DataError, match=r"\.\w+: .*truncated") as error:
        loaded(tmp_path / name)
    assert error.value.file == str(tmp_path / name)


def test_missing_files_folders_and_text_are_refused_by_name(tmp_path):
    (tmp_path / "text.jpg").write_text("<html>Not found</html>")
    (tmp_path / "folder.jpg").mkdir()
    for name, cause in [("absent.jpg", "No such file"), ("text.jpg", "not an image"), ("folder.jpg", "directory")]:
        for kind in (stoker.Image, stoker.Mask):
            with pytest.raises(stoker.DataError, match=f"{name}.*{cause}"):
                kind.open(tmp_path / name).read()


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [9_000, 12_000, 60_000])
@pytest.mark.parametrize("kind", [stoker.Image, stoker.Mask])
def test_an_image_over_the_pixel_limit_is_refused_from_its_header(tmp_path, side, kind):
    (tmp_path / "a.png").write_bytes(png(side, side))
    picture(PIXELS).save(tmp_path / "a.jpg")
    content = (tmp_path / "a.jpg").read_bytes()
    (tmp_path / "a.jpg").write_bytes(content.replace(struct.pack(">2H", 48, 64), struct.pack(">2H", side, side), 1))
    tracemalloc.start()
    try:
        for name in ("a.png", "a.jpg"):
            with pytest.raises(stoker.DataError, match=r"limit.* 80,000,000"):
                kind.open(tmp_path / name).warp(Window.resize((side, side), (8, 8), fixed=True)).read()
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("resized", [False, True])
def test_the_cache_gives_the_same_bits_and_notices_a_changed_file(tmp_path, resized):
    def read(cache):
        values = {"image": stoker.Image.open(tmp_path / "a.jpg", cache), "mask": stoker.Mask.open(mask, cache)}
        sample = stoker.Sample(values).warp(Window.resize((48, 64), (40, 50), fixed=resized))
        sample = sample.warp(Window.crop((40, 50), 1.5, 2.25, 30, 30, to=(35, 35)))
        return torch.cat([sample["image"], sample["mask"][None]])

    cache, mask, results = stoker.Cache(tmp_path / "cache", keeps_media=True), tmp_path / "a.png", []
    for pixels, labels in ((PIXELS, LABELS), (GREY, LABELS // 2)):
        picture(pixels).save(tmp_path / "a.jpg")
        picture(labels).save(mask)
        results.append(read(None))
        assert torch.equal(read(cache), results[-1]) and torch.equal(read(cache), results[-1])
    assert not torch.equal(*results)


@pytest.mark.parametrize("orientation", [1, 6])
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.bmp"])
@pytest.mark.parametrize("aspect", [2, 0.5])
def test_a_circle_is_round_whatever_the_shape_of_the_pixels(tmp_path, aspect, name, orientation):
    y, x = np.mgrid[:64, :96]
    circle = np.uint8(255) * (np.hypot(y - 31.5, (x - 47.5) * aspect) < 18)
    picture(circle).save(path := tmp_path / name, dpi=(100, 100 * aspect), exif=exif(orientation))
    down = -1 if stoker.Image.open(path).orientation == 6 else 1
    shown = loaded(path)[..., 0] > 127
    assert shown.shape == (64, 96 * aspect)[::down]
    np.testing.assert_allclose([shown.any(0).sum(), shown.any(1).sum()], 36, atol=1)
    assert loaded(path, square_pixels=False).shape[:2] == (64, 96)[::down]
    assert loaded(path, upright=False).shape[:2] == (64, 96)
    cache = stoker.Cache(tmp_path / "cache", keeps_media=True)
    for window in (Window.crop(shown.shape, 3, 5, 30, 40), Window.resize(shown.shape, (20, 30), fixed=True)):
        expected = stoker.Image(stoker.Image.open(path).read()).warp(window).read()
        uncached, *cached = (stoker.Image.open(path, own).warp(window).read() for own in (None, cache, cache))
        assert (
            all(map(uncached.equal, cached))
            and (uncached.int() - expected).abs().float().mean() < 2 * window.fixed + 0.1
        )


@pytest.mark.parametrize("dpi", [(72, 71), (300, 1), (0, 72)])
@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_a_rounded_or_senseless_density_changes_nothing(tmp_path, name, dpi):
    picture(PIXELS).save(tmp_path / name, dpi=dpi)
    assert loaded(tmp_path / name).shape == PIXELS.shape


def test_an_orientation_is_found_in_xmp_and_behind_a_pngs_pixels(tmp_path):
    picture(PIXELS).save(tmp_path / "xmp.jpg", xmp=b'<x tiff:Orientation="6"/>')
    picture(PIXELS).save(tmp_path / "both.jpg", xmp=b'<x tiff:Orientation="3"/>', exif=exif(6))
    picture(PIXELS).save(content := io.BytesIO(), "PNG")
    chunk = b"eXIf" + exif(6).tobytes()[6:]
    chunk = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    (tmp_path / "late.png").write_bytes(content.getvalue()[:-12] + chunk + content.getvalue()[-12:])
    assert [stoker.Image.open(path).size for path in tmp_path.iterdir()] == [(64, 48)] * 3


def test_a_cause_that_does_not_exist_cannot_be_accepted(tmp_path):
    for kind in (stoker.Image, stoker.Mask, stoker.Video):
        with pytest.raises(stoker.ConfigError, match="Did you mean pages"):
            kind.open(tmp_path / "a.tif", accept=["page"])


def test_the_limit_holds_for_the_size_that_square_pixels_need(tmp_path):
    PIL.Image.new("1", (4000, 4000)).save(tmp_path / "a.png", dpi=(100, 700))
    with pytest.raises(stoker.DataError, match="limit"):
        stoker.Image.open(tmp_path / "a.png").read()


@pytest.mark.parametrize("kind", [stoker.Image, stoker.Mask])
def test_each_size_that_is_cached_is_read_without_its_file(tmp_path, kind):
    picture(LABELS).save(path := tmp_path / "a.png")
    cache, sizes = stoker.Cache(tmp_path / "cache", keeps_media=True), [(20, 30), (10, 40)]
    cold, warm = ([kind.open(path, cache).warp(Window.resize((48, 64), to, True)) for to in sizes] for _ in range(2))
    expected = [own.read() for own in cold]
    path.unlink()
    assert [own.shape[-2:] for own in expected] == sizes and all(map(torch.equal, expected, map(kind.read, warm)))
