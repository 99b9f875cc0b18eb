"""Image files of every kind load as the RGB that is stored, or are refused with the cause."""

import functools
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

_y, _x = np.mgrid[:48, :64]
PIXELS = np.stack([4 * _x, 5 * _y, 240 - 2 * _x - 2 * _y], -1).astype(np.uint8)
LABELS = (_x // 8 + 8 * (_y // 16)).astype(np.uint8)
GREY = np.repeat(PIXELS[..., :1], 3, -1)


def loaded(path):
    image = stoker.Image.open(path)
    pixels = image.read()
    assert pixels.dtype == torch.uint8 and pixels.shape == image.shape
    return pixels.permute(1, 2, 0).numpy().astype(int)


def png(width, height, depth=8, colour=0, rows=b""):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = chunk(b"IHDR", struct.pack(">2I5B", width, height, depth, colour, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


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
    image = PIL.Image.fromarray(expected).convert(mode)
    if mode.endswith("A"):
        image.putalpha(PIL.Image.fromarray(LABELS))
    image.save(tmp_path / name, **options)
    assert np.abs(loaded(tmp_path / name) - expected).max() <= tolerance


def test_a_palette_image_with_transparency_loads_as_its_colours(tmp_path):
    image, palette = PIL.Image.fromarray(LABELS), np.arange(72, dtype=np.uint8).reshape(24, 3)
    image.putpalette(palette.tobytes())
    image.save(tmp_path / "a.png", transparency=bytes(range(24)))
    assert np.array_equal(loaded(tmp_path / "a.png"), palette[LABELS])


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"subsampling": 0}])
def test_a_jpeg_gives_pillows_pixels_with_or_without_bytes_after_its_end(tmp_path, options):
    PIL.Image.fromarray(PIXELS).save(tmp_path / "a.jpg", **options)
    (tmp_path / "b.jpg").write_bytes((tmp_path / "a.jpg").read_bytes() + b"\0trailer")
    with PIL.Image.open(tmp_path / "a.jpg") as image:
        assert np.array_equal(loaded(tmp_path / "a.jpg"), image) and np.array_equal(loaded(tmp_path / "b.jpg"), image)


@pytest.mark.parametrize("name", ["grey.png", "grey.tif", "grey.pgm", "colour.png", "colour.tif", "colour.ppm"])
def test_sixteen_bits_are_scaled_and_not_clipped(tmp_path, name):
    expected = GREY if name.startswith("grey") else PIXELS
    wide = expected.astype(np.uint16) * 257
    assert cv2.imwrite(str(tmp_path / name), wide[..., 0] if name.startswith("grey") else wide[..., ::-1])
    assert np.array_equal(loaded(tmp_path / name), expected)


def test_float_pixels_are_refused(tmp_path):
    PIL.Image.fromarray(LABELS.astype(np.float32)).save(tmp_path / "a.tif")
    with pytest.raises(stoker.DataError, match="no known range"):
        loaded(tmp_path / "a.tif")


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "a.tif", "packed.tif"])
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_exif_orientation_never_moves_pixels_away_from_their_annotations(tmp_path, name, orientation, mode):
    exif, image = PIL.Image.Exif(), PIL.Image.fromarray(PIXELS).convert(mode)
    exif[0x0112] = orientation
    options = {"compression": "tiff_lzw"} if name == "packed.tif" else {}
    image.save(tmp_path / name, exif=exif, **options)
    image.save(tmp_path / f"untagged {name}", **options)
    with PIL.Image.open(tmp_path / name) as tagged:
        assert tagged.getexif()[0x0112] == orientation
    assert np.array_equal(loaded(tmp_path / name), loaded(tmp_path / f"untagged {name}"))
    if mode == "L" and name != "a.webp":
        masks = [stoker.Mask.open(tmp_path / file).read() for file in (name, f"untagged {name}")]
        assert torch.equal(*masks)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "a.tif"])
def test_an_upright_image_is_turned_as_a_viewer_turns_it_under_any_window(tmp_path, name, orientation):
    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    PIL.Image.fromarray(PIXELS).save(tmp_path / name, exif=exif)
    with PIL.Image.open(tmp_path / name) as tagged:
        viewed = stoker.Image(np.array(PIL.ImageOps.exif_transpose(tagged)))
    size, cache = viewed.size, stoker.Cache(tmp_path / "cache", keeps_media=True)
    assert torch.equal(stoker.Image.open(tmp_path / name, upright=True).read(), viewed.read())
    for windows in (
        [Window.crop(size, -2, 3.5, 30, 40, to=(21, 17), fill=9), Window.flip((21, 17))],
        [Window.resize(size, (20, 30), fixed=True)],
        [Window.resize(size, (20, 30), fixed=True), Window.crop((20, 30), 2, 7, 11, 13)],
    ):
        images = [viewed, *(stoker.Image.open(tmp_path / name, kept, upright=True) for kept in (None, cache, cache))]
        expected, *turned = (functools.reduce(stoker.Image.warp, windows, image).read().int() for image in images)
        assert (turned[0] - expected).abs().max() <= 1
        assert torch.equal(turned[0], turned[1]) and torch.equal(turned[0], turned[2])


@pytest.mark.filterwarnings("ignore:.*EXIF")
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
@pytest.mark.parametrize("exif", [b"nonsense", b"MM\0*\0\0\0\x08\0\x09\x01", b"II*\0"])
def test_an_image_with_damaged_exif_is_left_as_it_is_stored(tmp_path, name, exif):
    PIL.Image.fromarray(PIXELS).save(tmp_path / name, exif=b"Exif\0\0" + exif)
    assert torch.equal(*(stoker.Image.open(tmp_path / name, upright=upright).read() for upright in (True, False)))


@pytest.mark.filterwarnings("ignore:Truncated File Read")
@pytest.mark.parametrize("kept", [0, 0.01, 0.3, 0.7, 0.95])
@pytest.mark.parametrize("name", ["a.jpg", "progressive.jpg", "a.png", "a.webp", "a.bmp", "a.tif"])
def test_a_truncated_image_is_refused_by_name(tmp_path, name, kept):
    pixels = np.random.default_rng(0).integers(256, size=(48, 64, 3), dtype=np.uint8)
    PIL.Image.fromarray(pixels).save(tmp_path / name, progressive=name.startswith("progressive"))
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
    PIL.Image.fromarray(PIXELS).save(tmp_path / "a.jpg")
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


@pytest.mark.parametrize("mode", ["L", "P", "LA", "RGB", "RGBA", "I;16"])
def test_a_mask_gives_its_class_numbers_however_it_is_stored(tmp_path, mode):
    image = PIL.Image.fromarray(LABELS.astype(np.uint16) if mode == "I;16" else LABELS)
    if mode == "P":
        image.putpalette(bytes(reversed(range(72))))
    image.convert(mode).save(tmp_path / "a.png")
    assert np.array_equal(stoker.Mask.open(tmp_path / "a.png").read(), LABELS)


@pytest.mark.parametrize(("depth", "row"), [(1, [0b01010000]), (2, [0b00010001]), (4, [0x01, 0x01])])
def test_a_mask_of_few_bits_is_not_stretched_to_255(tmp_path, depth, row):
    (tmp_path / "a.png").write_bytes(png(4, 1, depth, rows=bytes([0, *row])))
    assert stoker.Mask.open(tmp_path / "a.png").read().tolist() == [[0, 1, 0, 1]]


def test_masks_that_are_not_class_numbers_are_refused(tmp_path):
    PIL.Image.fromarray(PIXELS).save(tmp_path / "colour.png")
    PIL.Image.fromarray(LABELS.astype(np.uint16) * 100).save(tmp_path / "wide.png")
    cv2.imwrite(str(tmp_path / "deep.png"), np.dstack([LABELS] * 3).astype(np.uint16))
    for name, cause in [("colour.png", "colour image"), ("wide.png", "0 to 2300"), ("deep.png", "16-bit")]:
        with pytest.raises(stoker.DataError, match=cause):
            stoker.Mask.open(tmp_path / name).read()


@pytest.mark.parametrize("resized", [False, True])
def test_the_cache_gives_the_same_bits_and_notices_a_changed_file(tmp_path, resized):
    def read(cache):
        values = {"image": stoker.Image.open(tmp_path / "a.jpg", cache), "mask": stoker.Mask.open(mask, cache)}
        sample = stoker.Sample(values).warp(Window.resize((48, 64), (40, 50), fixed=resized))
        sample = sample.warp(Window.crop((40, 50), 1.5, 2.25, 30, 30, to=(35, 35)))
        return torch.cat([sample["image"], sample["mask"][None]])

    cache, mask, results = stoker.Cache(tmp_path / "cache", keeps_media=True), tmp_path / "a.png", []
    for pixels, labels in ((PIXELS, LABELS), (GREY, LABELS // 2)):
        PIL.Image.fromarray(pixels).save(tmp_path / "a.jpg")
        PIL.Image.fromarray(labels).save(mask)
        results.append(read(None))
        assert torch.equal(read(cache), results[-1]) and torch.equal(read(cache), results[-1])
    assert not torch.equal(*results)
