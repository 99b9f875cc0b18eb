"""Nothing in an image or a mask is dropped or made up without a word, and a sound file gets none."""

import io
import struct
import zlib

import cv2
import numpy as np
import PIL.Image
import pytest

import stoker
from stoker.base import doubts
from tests.media.test_images import GREY, LABELS, PIXELS, loaded

picture = PIL.Image.fromarray


@pytest.fixture(autouse=True)
def _unwarned():
    doubts.forget()


def write_tiff(path, body, tags):
    tags = sorted(({256: 64, 257: 48, 259: 1, 273: 8, 278: 48, 279: len(body)} | tags).items())
    entries = b"".join(struct.pack("<2HI2H", tag, 3, 1, value, 0) for tag, value in tags)
    path.write_bytes(b"II*\0" + struct.pack("<I", 8 + len(body)) + body + bytes([len(tags), 0]) + entries + bytes(4))


def exif(orientation):
    tags = PIL.Image.Exif()
    tags[0x0112] = orientation
    return tags


@pytest.mark.parametrize("bits", [10, 12, 14])
@pytest.mark.parametrize("name", ["grey.png", "grey.tif", "colour.png", "colour.tif", "alpha.png"])
def test_few_bits_in_sixteen_are_doubted_in_every_run_until_the_depth_is_given(tmp_path, caplog, name, bits):
    expected, path = GREY if "grey" in name else PIXELS, tmp_path / name
    deep = expected[..., ::-1].astype(np.uint16) << bits - 8
    opaque = np.dstack([deep, np.full(LABELS.shape, 65535, np.uint16)])
    cv2.imwrite(str(path), deep[..., 0] if "grey" in name else opaque if "alpha" in name else deep)
    cache = stoker.Cache(tmp_path / "cache", keeps_media=True)
    assert np.array_equal(stoker.Image.open(path, cache, bit_depth=bits).read().permute(1, 2, 0), expected)
    assert not caplog.text
    for runs in (1, 2):
        doubts.forget()
        assert all(stoker.Image.open(path, cache).read().max() < 64 for _ in range(2))
        assert len(caplog.records) == runs and name in caplog.text and "dataset.bit_depth" in caplog.text
    with pytest.raises(stoker.DataError, match="does not fit"):
        stoker.Image.open(path, bit_depth=bits - 1).read()


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_deep_colour_tiff_keeps_its_stored_pixels_under_any_orientation(tmp_path, orientation):
    body = (PIXELS.astype("<u2") << 4).tobytes()
    write_tiff(tmp_path / "a.tif", body, {258: 16, 262: 2, 274: orientation, 277: 3})
    assert np.array_equal(stoker.Image.open(tmp_path / "a.tif", bit_depth=12).read().permute(1, 2, 0), PIXELS)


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


DOUBTED = {
    **{f"pages.{suffix}": (pages, "several pages") for suffix in ("tif", "gif", "png", "webp")},
    "glyph.png": (lambda path: picture(np.dstack([0 * PIXELS, 10 * LABELS])).save(path), "alpha channel alone"),
    "cutout.png": (lambda path: picture(np.dstack([PIXELS, (LABELS > 11) * np.uint8(255)])).save(path), "hides"),
    "keyed.png": (lambda path: picture(PIXELS).quantize(8).save(path, transparency=b"\0\0\0\0"), "hides"),
    "bands.tif": (lambda path: picture(PIXELS).convert("RGBX").save(path), "more bands"),
    "fax.tif": (lambda path: picture(PIXELS).save(path, dpi=(204, 98)), "not square"),
    "wide.jpg": (lambda path: picture(PIXELS).save(path, dpi=(50, 100)), "not square"),
}


@pytest.mark.parametrize("through_pillow", [False, True])
@pytest.mark.parametrize("name", DOUBTED)
def test_what_rgb_leaves_out_is_named_once(tmp_path, caplog, name, through_pillow):
    write, cause = DOUBTED[name]
    write(path := tmp_path / name)
    if through_pillow:
        with PIL.Image.open(path) as image:
            list(stoker.Loader([{"image": image}] * 2, num_workers=0))
    else:
        loaded(path), loaded(path)
    (message,) = caplog.messages
    assert name in message and cause in message


def test_sound_pictures_get_no_warning(tmp_path, caplog):
    cutout = np.dstack([PIXELS, np.full_like(LABELS, 255)]) * (LABELS > 11)[..., None]
    picture(cutout).save(tmp_path / "cutout.png")
    picture(PIXELS).convert("RGBA").save(tmp_path / "opaque.png", dpi=(72, 72))
    picture(PIXELS).convert("CMYK").save(tmp_path / "print.jpg", dpi=(300, 300))
    picture(PIXELS).save(tmp_path / "still.gif")
    pages(tmp_path / "phone.jpg", format="MPO")
    pages(tmp_path / "pyramid.tif", tiffinfo={254: 1})
    assert [loaded(path).shape for path in tmp_path.iterdir()] == [PIXELS.shape] * 6
    assert not caplog.text


@pytest.mark.parametrize("options", [{}, {"subsampling": 0, "restart_marker_blocks": 4}])
def test_verifying_finds_damage_that_libjpeg_paints_over(tmp_path, caplog, options):
    noise = np.random.default_rng(0).integers(256, size=(96, 96, 3), dtype=np.uint8)
    picture(noise).save(path := tmp_path / "a.jpg", progressive=True, **options)
    stoker.Image.open(path).verify()
    assert not caplog.text
    content = path.read_bytes()
    path.write_bytes(content[:-900] + content[-300:])
    stoker.Image.open(path).verify()
    assert "a.jpg: has damage" in caplog.text


def test_real_files_get_no_warning(real, tmp_path, caplog):
    photographs, videos = list(real.rglob("*.jpg")), [*real.rglob("*.avi"), *real.glob("video/*/*.m*")]
    assert photographs and len(videos) == 29
    for number, path in enumerate(photographs):
        stoker.Image.open(path, upright=True).verify()
        if number % 10 == 0:
            with PIL.Image.open(path) as image:
                image.save(copy := tmp_path / f"{number}.jpg", progressive=True)
            stoker.Image.open(copy).verify()
    assert all(stoker.Video.open(path).length for path in videos) and not caplog.text


def test_an_orientation_is_found_in_xmp_and_behind_a_pngs_pixels(tmp_path):
    picture(PIXELS).save(tmp_path / "xmp.jpg", xmp=b'<x tiff:Orientation="6"/>')
    picture(PIXELS).save(tmp_path / "both.jpg", xmp=b'<x tiff:Orientation="3"/>', exif=exif(6))
    picture(PIXELS).save(content := io.BytesIO(), "PNG")
    chunk = b"eXIf" + exif(6).tobytes()[6:]
    chunk = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    (tmp_path / "late.png").write_bytes(content.getvalue()[:-12] + chunk + content.getvalue()[-12:])
    assert [stoker.Image.open(path, upright=True).size for path in tmp_path.iterdir()] == [(64, 48)] * 3


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("paint", [0, 255])
@pytest.mark.parametrize("labels", [LABELS, 0 * LABELS])
def test_a_mask_in_the_alpha_channel_is_read(tmp_path, caplog, channels, paint, labels):
    picture(np.dstack([np.full_like(labels, paint)] * channels + [labels])).save(tmp_path / "a.png")
    assert np.array_equal(stoker.Mask.open(tmp_path / "a.png").read(), labels) and not caplog.text


def test_a_grey_mask_that_an_optimiser_gave_a_palette_keeps_its_greys(tmp_path):
    image = picture(23 - LABELS)
    image.putpalette(np.arange(24, dtype=np.uint8)[::-1].repeat(3).tobytes())
    image.save(tmp_path / "a.png")
    assert np.array_equal(stoker.Mask.open(tmp_path / "a.png").read(), LABELS)


@pytest.mark.parametrize(
    ("name", "write", "cause"),
    [
        ("a.png", lambda path: picture(LABELS).save(path, "JPEG"), "lossy"),
        ("a.webp", lambda path: picture(LABELS).save(path), "lossy"),
        ("a.tif", lambda path: picture(LABELS).save(path, compression="jpeg"), "lossy"),
        ("a.tif", lambda path: picture(LABELS).save(path, save_all=True, append_images=[picture(LABELS)]), "pages"),
        ("a.png", lambda path: picture(np.dstack([LABELS // 8, LABELS % 8])).save(path), "alpha"),
    ],
)
def test_masks_that_may_have_lost_labels_are_named(tmp_path, caplog, name, write, cause):
    write(tmp_path / name)
    stoker.Mask.open(tmp_path / name).read()
    (message,) = caplog.messages
    assert name in message and cause in message


class Opened:
    def __init__(self, paths, key):
        self.paths, self.key = paths, key

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        image = PIL.Image.open(self.paths[index])
        image.load()
        return {self.key: image}


@pytest.mark.parametrize("workers", [{"num_workers": 0}, {"num_workers": 2, "mode": "processes"}])
def test_a_pillow_photograph_that_lies_sideways_is_named_once_among_workers(tmp_path, caplog, workers):
    for number in range(6):
        picture(PIXELS).save(tmp_path / f"{number}.jpg", exif=exif(6))
    loader = stoker.Loader(Opened(sorted(tmp_path.iterdir()), "image"), **workers)
    assert len(list(loader)) == 6
    loader.close()
    (message,) = caplog.messages
    assert "exif_transpose" in message


def test_a_pillow_tiff_and_its_mask_are_turned_alike(tmp_path):
    picture(LABELS).save(tmp_path / "a.tif", exif=exif(3))
    with PIL.Image.open(tmp_path / "a.tif") as image, PIL.Image.open(tmp_path / "a.tif") as mask:
        (batch,) = stoker.Loader([{"image": image, "mask": mask}], num_workers=0)
    assert np.array_equal(batch["image"][0, 0], LABELS[::-1, ::-1]) and np.array_equal(
        batch["mask"], batch["image"][0, :1]
    )


def test_pillow_masks_with_their_colours_in_other_orders_are_named(tmp_path, caplog):
    for name, palette in {"a": b"\0\0\0\xff\0\0", "b": b"\0\0\0\xff\0\0", "c": b"\xff\0\0\0\0\0"}.items():
        mask = picture(LABELS % 2)
        mask.putpalette(palette)
        mask.save(tmp_path / f"{name}.png")
    list(stoker.Loader(Opened(sorted(tmp_path.iterdir()), "mask"), num_workers=0))
    (message,) = caplog.messages
    assert "c.png" in message and "a.png" in message
