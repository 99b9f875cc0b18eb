"""Decoding only a part of a JPEG, or a reduced one, changes nothing but the time."""

import functools
import io
import tracemalloc

import cv2
import numpy as np
import PIL.Image
import pytest
import torch
from torchvision.transforms.v2.functional import resize

import stoker
from stoker import Window
from stoker.media import jpeg, kernel
from tests.media import jpeg_cases

needs_decoder = pytest.mark.skipif(not kernel.decodes_jpeg(), reason="needs the compiled kernel, and AVX2")
SIZE = 601, 803
VIEWS = {
    "whole": [],
    "crop": [Window.crop(SIZE, 130, 417, 100, 90)],
    "padded": [Window.crop(SIZE, 550.5, -20, 100, 90, to=(64, 64), fill=7), Window.flip((64, 64))],
    "half": [Window.crop(SIZE, 100.3, 211.7, 400, 450, to=(30, 30)), Window.flip((30, 30), vertical=True)],
    "eighth": [Window.resize(SIZE, (12, 16))],
    "resized": [Window.resize(SIZE, (200, 267), fixed=True), Window.crop((200, 267), 30, 50, 120, 120)],
    "resized quarter": [Window.resize(SIZE, (24, 32), fixed=True), Window.crop((24, 32), 2.5, 9, 20, 20, to=(9, 9))],
}


@functools.cache
def photograph():
    rng = np.random.default_rng(0)
    layers = [cv2.resize(rng.normal(0, 30, (side, side, 3)), SIZE[::-1]) for side in (5, 40, 300)]
    return PIL.Image.fromarray((128 + sum(layers)).clip(0, 255).astype(np.uint8))


def seen(image, windows):
    return functools.reduce(stoker.Image.warp, windows, image).read()


@needs_decoder
def test_any_rectangle_at_any_scale_has_libjpegs_bytes():
    for seed in range(1000, 1400):
        jpeg_cases.compare_decoding(kernel.compiled, np.random.default_rng(seed))


@needs_decoder
def test_real_photographs_have_libjpegs_bytes(real):
    paths = sorted(real.rglob("*.jpg"))
    assert paths
    for path in paths:
        jpeg_cases.compare_decoding(kernel.compiled, np.random.default_rng(0), path.read_bytes())


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize(
    ("mode", "options"),
    [("RGB", {}), ("RGB", {"progressive": True}), ("RGB", {"keep_rgb": True}), ("L", {}), ("CMYK", {})],
)
def test_a_view_is_the_same_first_or_second_cached_or_not_and_compiled_or_not(
    tmp_path, monkeypatch, mode, options, view
):
    photograph().convert(mode).save(path := tmp_path / "a.jpg", **options)
    image, cache = stoker.Image.open(path), stoker.Cache(tmp_path / "cache", keeps_media=True)
    first, *others = [seen(image, VIEWS[view]) for _ in range(3)]
    others += [seen(stoker.Image.open(path, cache), VIEWS[view]) for _ in range(2)]
    monkeypatch.setattr(kernel, "compiled", None)
    others.append(seen(stoker.Image.open(path), VIEWS[view]))
    path.write_bytes(path.read_bytes() + b"a trailer, which is left to Pillow")
    others.append(seen(stoker.Image.open(path), VIEWS[view]))
    assert all(torch.equal(first, other) for other in others)
    with PIL.Image.open(path) as whole:
        expected = seen(stoker.Image(np.array(whole.convert("RGB"))), VIEWS[view])
    if len(VIEWS[view]) < 2 or not VIEWS[view][0].fixed:  # an array fuses its resize with the crop
        assert (first.int() - expected).abs().max() <= (3 if view in ("half", "eighth") else 0)


@pytest.mark.parametrize("side", [106, 80, 53, 40, 26, 13])
def test_stripes_in_a_reduced_jpeg_stay_close_to_torchvisions_antialiasing(tmp_path, side):
    """Each band is black and white at a period that a reduced scale would alias."""
    periods = np.repeat([2, 2.06, 2.13, 2.2, 2.4, 3, 4.13, 4.26, 8.5, 9.3], 64)[:, None]
    stripes = 255 * (np.arange(640) / periods % 1 < 0.5).astype(np.uint8)
    PIL.Image.fromarray(stripes).convert("RGB").save(path := tmp_path / "a.jpg", quality=95)
    expected = resize(stoker.Image.open(path).read(), [side, side], antialias=True)
    shrunk = seen(stoker.Image.open(path), [Window.resize((640, 640), (side, side))])
    assert (shrunk.int() - expected).abs().max() < 12


@pytest.mark.parametrize("upright", [False, True])
def test_a_small_file_is_read_once(tmp_path, upright):
    exif = PIL.Image.Exif()
    exif[0x0112] = 3
    photograph().save(path := tmp_path / "a.jpg", exif=exif)
    expected = [seen(stoker.Image.open(path, upright=upright), windows) for windows in VIEWS.values()]
    image = stoker.Image.open(path, upright=upright)
    assert image.size == SIZE
    path.unlink()
    assert all(map(torch.equal, [seen(image, windows) for windows in VIEWS.values()], expected))


def write_large(path, size=(1100, 1000), **options):
    pixels = np.random.default_rng(0).integers(256, size=(*size, 3), dtype=np.uint8)
    PIL.Image.fromarray(pixels).save(path, quality=98, **options)
    assert path.stat().st_size > 2**20
    return path


@pytest.mark.parametrize("options", [{"progressive": True}, {"icc_profile": bytes(300_000)}, {"format": "BMP"}, {}])
def test_a_large_photograph_holds_no_memory_before_or_after_its_view(tmp_path, options):
    path, window = write_large(tmp_path / "a.jpg", **options), Window.resize((1100, 1000), (100, 100))
    with PIL.Image.open(path) as whole:
        expected = stoker.Image(np.array(whole)).warp(window).read()
    assert torch.equal(stoker.Image.open(path).warp(window).read(), expected)
    tracemalloc.start()
    try:
        images = [stoker.Image.open(path) for _ in range(4)]
        assert [image.size for image in images] == [(1100, 1000)] * 4 and tracemalloc.get_traced_memory()[0] < 2**20
        for image in images:
            image.warp(window).read()
        assert tracemalloc.get_traced_memory()[0] < 2**20
    finally:
        tracemalloc.stop()


def test_a_long_header_changes_neither_the_orientation_nor_the_scale_that_is_decoded(tmp_path):
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    paths = [write_large(tmp_path / f"{size}.jpg", exif=exif, icc_profile=bytes(size)) for size in (10, 300_000)]
    window = Window.crop((1000, 1100), 100, 200, 800, 900, to=(30, 30))
    assert torch.equal(*(stoker.Image.open(path, upright=True).warp(window).read() for path in paths))


def test_a_file_that_is_replaced_between_its_header_and_its_pixels_is_refused(tmp_path):
    image = stoker.Image.open(write_large(tmp_path / "a.jpg"))
    assert image.size == (1100, 1000)
    write_large(tmp_path / "a.jpg", (1000, 1100))
    with pytest.raises(stoker.DataError, match="changed"):
        image.read()


@needs_decoder
def test_a_check_finds_damage_below_the_crop(cli, tmp_path):
    for name in ("a", "b"):
        (tmp_path / "data" / name).mkdir(parents=True)
        photograph().save(path := tmp_path / "data" / name / "0.jpg", comment=name)
    path.write_bytes(path.read_bytes()[:-300] + jpeg.END)
    options = "dataset.val_fraction=0", "dataset.transforms.train.random_resized_crop.scale=[0.01,0.01]"
    output = cli.error("dataset=images", f"dataset.root={tmp_path / 'data'}", "task=check", *options)
    assert "b/0.jpg" in output and "damaged" in output and "a/0.jpg" not in output


@pytest.mark.parametrize("view", VIEWS)
def test_a_truncated_file_is_refused_even_where_the_window_ends_before_the_cut(tmp_path, view):
    thumbnail = io.BytesIO()  # with an end marker of its own
    photograph().resize((8, 8)).save(thumbnail, "JPEG")
    photograph().save(path := tmp_path / "a.jpg", comment=thumbnail.getvalue())
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(stoker.DataError, match=r"a\.jpg.*truncated"):
        seen(stoker.Image.open(path), VIEWS[view])


@needs_decoder
@pytest.mark.parametrize("restarts", [0, 4])
@pytest.mark.parametrize("fault", ["cut short", "a hole", "noise"])
def test_damage_before_the_end_marker_is_refused(tmp_path, fault, restarts):
    photograph().save(path := tmp_path / "a.jpg", restart_marker_blocks=restarts)
    content = path.read_bytes()
    middle = {"cut short": jpeg.END, "a hole": b"", "noise": np.random.default_rng(0).bytes(4096)}[fault]
    path.write_bytes(content[:20_000] + middle + content[24_096:] * (fault != "cut short"))
    with pytest.raises(stoker.DataError, match=r"a\.jpg.*damaged"):
        stoker.Image.open(path).read()


@needs_decoder
def test_the_decoder_refuses_a_rectangle_outside_the_picture():
    content = jpeg_cases.encoded(np.random.default_rng(0))
    size, *_, scan = jpeg.layout(content)
    for reduction, corner in [(1, (1, 0)), (1, (0, 1)), (1, (-1, 0)), (2, (0, 0)), (0, (0, 0))]:
        with pytest.raises(ValueError, match="within"):
            kernel.compiled.decode_jpeg(content, size, *scan, reduction, corner, np.empty((3, *size), np.uint8))
