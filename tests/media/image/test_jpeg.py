"""Decoding only a part of a JPEG, or a reduced one, changes nothing but the time."""

import functools
import io
import itertools
import tracemalloc

import cv2
import numpy as np
import PIL.Image
import pytest
import torch
from torchvision.transforms.v2.functional import resize

import stoker
from stoker import Window
from stoker.media import kernel
from stoker.media.image import jpeg_layout
from tests.images import exif
from tests.media.image import jpeg_cases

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
    path.write_bytes(path.read_bytes() + b"a trailer")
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
    photograph().save(path := tmp_path / "a.jpg", exif=exif(3))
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
    paths = [write_large(tmp_path / f"{size}.jpg", exif=exif(6), icc_profile=bytes(size)) for size in (10, 300_000)]
    window = Window.crop((1000, 1100), 100, 200, 800, 900, to=(30, 30))
    assert torch.equal(*(stoker.Image.open(path, upright=True).warp(window).read() for path in paths))


def test_a_file_that_is_replaced_between_its_header_and_its_pixels_is_refused(tmp_path):
    image = stoker.Image.open(write_large(tmp_path / "a.jpg"))
    assert image.size == (1100, 1000)
    write_large(tmp_path / "a.jpg", (1000, 1100))
    with pytest.raises(stoker.DataError, match="changed"):
        image.read()


@pytest.mark.parametrize("view", VIEWS)
def test_a_truncated_file_is_refused_even_where_the_window_ends_before_the_cut(tmp_path, view):
    thumbnail = io.BytesIO()  # with an end marker of its own
    photograph().resize((8, 8)).save(thumbnail, "JPEG")
    photograph().save(path := tmp_path / "a.jpg", comment=thumbnail.getvalue())
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(stoker.DataError, match=r"a\.jpg.*truncated"):
        seen(stoker.Image.open(path), VIEWS[view])


@needs_decoder
def test_the_decoder_refuses_a_rectangle_outside_the_picture():
    content = jpeg_cases.encoded(np.random.default_rng(0))
    (size, *_), scan = jpeg_layout.layout(content)
    for reduction, corner in [(1, (1, 0)), (1, (0, 1)), (1, (-1, 0)), (2, (0, 0)), (0, (0, 0))]:
        with pytest.raises(ValueError, match="within"):
            kernel.compiled.decode_jpeg(content, size, *scan, reduction, corner, np.empty((3, *size), np.uint8), False)


def outcomes(path, monkeypatch, **options):
    """A crop at the top, or None if the file is refused: uncached and cached, twice, with the kernel and without."""
    content, found = path.read_bytes(), []
    for compiled, is_cached in itertools.product((kernel.compiled, None), (False, True)):
        (own := path.with_stem(f"{len(found)}")).write_bytes(content)  # a new file, of which nothing is remembered
        cache = stoker.Cache(path.parent / "cache", keeps_media=is_cached)
        with monkeypatch.context() as patch:
            patch.setattr(kernel, "compiled", compiled)
            for _ in range(2):
                try:
                    image = stoker.Image.open(own, cache, **options)
                    found.append(seen(image, [Window.crop(image.size, 2, 3, 20, 30)]).tolist())
                except stoker.DataError as error:
                    assert error.file == str(own) and "damaged" in error.reason
                    found.append(None)
    assert found == found[:1] * 8
    return found[0]


@pytest.mark.parametrize("options", [{}, {"restart_marker_blocks": 4}, {"progressive": True}, {"mode": "CMYK"}])
@pytest.mark.parametrize("fault", ["cut short", "a hole", "zeros", "a repeat"])
def test_damage_below_the_window_is_refused_until_it_is_accepted(tmp_path, monkeypatch, fault, options):
    photograph().convert(options.get("mode")).crop((0, 0, 300, 200)).save(path := tmp_path / "a.jpg", **options)
    content = path.read_bytes()
    before, part, after = content[:-3000], content[-3000:-1000], content[-1000:]
    ends = {"cut short": jpeg_layout.END, "a hole": after, "zeros": bytes(2000) + after, "a repeat": 2 * part + after}
    path.write_bytes(before + ends[fault])
    with PIL.Image.open(path) as painted_over:
        expected = np.asarray(painted_over.convert("RGB"))[2:22, 3:33].transpose(2, 0, 1)
    assert outcomes(path, monkeypatch, accept=["damage"]) == expected.tolist()
    assert outcomes(path, monkeypatch) is None


@pytest.mark.parametrize("options", [{"quality": 90}, {"quality": 90, "restart_marker_blocks": 3}])
def test_what_any_damage_gives_depends_on_neither_the_cache_nor_the_kernel(tmp_path, monkeypatch, options):
    photograph().resize((40, 24)).save(path := tmp_path / "a.jpg", **options)
    content, rng, refusals = path.read_bytes(), np.random.default_rng(0), 0
    for _ in range(60):
        changed, at = bytearray(content), rng.integers(jpeg_layout.layout(content).scan.start, len(content) - 6)
        changed[at : at + 4] = rng.bytes(4)
        path.write_bytes(changed)
        refusals += outcomes(path, monkeypatch) is None
    assert 15 < refusals < 60


def test_values_that_overflow_give_the_same_pixels_with_and_without_the_kernel(tmp_path, monkeypatch):
    photograph().resize((40, 24)).save(path := tmp_path / "a.jpg", quality=100)
    path.write_bytes(path.read_bytes().replace(b"\1" * 64 + b"\xff", b"\xc8" * 64 + b"\xff"))
    assert outcomes(path, monkeypatch)


def test_a_table_that_does_not_add_up_is_refused_with_the_kernel_too(tmp_path, monkeypatch):
    PIL.Image.new("RGB", (40, 24)).save(path := tmp_path / "a.jpg")
    path.write_bytes(path.read_bytes().replace(b"\0\0\1\x7d", b"\0\0\1\x75", 1))
    assert outcomes(path, monkeypatch) is None


@pytest.mark.parametrize(
    "change",
    [
        lambda content: content[:-2] + b"\xaa" * 12 + content[-2:],
        lambda content: content[:-2] + bytes(500) + content[-2:],
        lambda content: content.replace(b"\0\x3f\0", b"\0\0\0", 1),
        lambda content: content.replace(b"JFIF\0\1", b"JFIF\0\3", 1),
        lambda content: content.replace(b"\xff\xdb", b"\0\0\xff\xdb", 1),
    ],
    ids=["padding", "zeros", "no range in the scan", "unknown version", "a gap in the header"],
)
def test_the_oddities_of_webcams_and_phones_are_no_damage(tmp_path, monkeypatch, change):
    photograph().crop((0, 0, 96, 64)).save(path := tmp_path / "a.jpg")
    expected, content = outcomes(path, monkeypatch), path.read_bytes()
    path.write_bytes(change(content))
    assert path.read_bytes() != content and expected and outcomes(path, monkeypatch) == expected


def test_a_step_of_zero_in_a_table_is_no_damage(tmp_path, monkeypatch):
    photograph().resize((40, 24)).save(path := tmp_path / "a.jpg", quality=100)
    path.write_bytes(path.read_bytes().replace(b"\1\1\xff", b"\1\0\xff", 1))
    assert outcomes(path, monkeypatch)


def test_a_table_that_libjpeg_refuses_is_refused_though_no_block_needs_its_bad_entry(tmp_path, monkeypatch):
    PIL.Image.new("RGB", (40, 24), "grey").save(path := tmp_path / "a.jpg")
    path.write_bytes(path.read_bytes().replace(b"\x09\x0a\x0b\xff", b"\x09\x0a\x20\xff", 1))
    assert outcomes(path, monkeypatch) is None


@needs_decoder
@pytest.mark.parametrize(("view", "decoded"), [("crop", (100, 90)), ("half", (207, 233)), ("eighth", (76, 101))])
def test_no_more_is_decoded_than_the_window_needs(tmp_path, monkeypatch, view, decoded):
    photograph().save(path := tmp_path / "a.jpg")
    sizes, decode = [], kernel.compiled.decode_jpeg
    monkeypatch.setattr(kernel.compiled, "decode_jpeg", lambda *own: sizes.append(own[-2].shape[1:]) or decode(*own))
    seen(stoker.Image.open(path), VIEWS[view])
    np.testing.assert_allclose(sizes, [decoded], atol=2)


@needs_decoder
def test_a_sound_file_is_read_to_its_end_only_the_first_time(tmp_path, monkeypatch):
    photograph().save(path := tmp_path / "a.jpg")
    checks, decode = [], kernel.compiled.decode_jpeg
    monkeypatch.setattr(kernel.compiled, "decode_jpeg", lambda *own: checks.append(own[-1]) or decode(*own))
    assert torch.equal(*(seen(stoker.Image.open(path), VIEWS["crop"]) for _ in range(2)))
    assert checks == [True, False]


@pytest.mark.parametrize("to", [(48, 64), (12, 16)])
def test_a_jpeg_that_is_left_to_pillow_is_reduced_like_any_other(tmp_path, to):
    photograph().save(whole := tmp_path / "whole.jpg")
    (cut := tmp_path / "cut.jpg").write_bytes(whole.read_bytes()[:-1000] + jpeg_layout.END)
    damaged, sound = (seen(stoker.Image.open(f, accept=["damage"]), [Window.resize(SIZE, to)]) for f in (cut, whole))
    assert damaged[:, :-4].equal(sound[:, :-4]) and not damaged.equal(sound)
