"""Class numbers from the ways in which tools save masks."""

import functools
import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.base.doubts import doubt
from stoker.base.errors import DataError
from stoker.media import image_file
from stoker.media.colours import doubt_pages

_DARKEST_SHOWN = 64  # nobody picks a darker grey to show a class in
_RAMP = np.arange(256)


def decode_labels(path: Path) -> NDArray[np.uint8]:
    """The labels [H,W] of a grey or palette image, or of an alpha channel."""
    content = image_file.read_content(path)
    # From memory: given a path, Pillow maps a turned TIFF with its sides swapped.
    with image_file.opened(path, io.BytesIO(content)) as image:
        doubt_pages(image, path)
        packing, palette = image_file.packing(image), image_file.palette_of(image)
        if is_lossy(image) or (image.format == "WEBP" and b"VP8L" not in content):
            doubt_loss(path)
        turn = image_file.orientation_of(image) if image.format == "TIFF" else 1
        labels = image_file.as_stored(np.asarray(image), turn)
    if packing[:3] in ("L;2", "L;4"):  # Pillow stretches these to 0..255
        labels = labels // (255 // (2 ** int(packing[2]) - 1))
    if palette:
        labels = _greys_or_indices(labels, palette)
    if labels.ndim == 3:
        if ";16" in packing:  # Pillow keeps only the high bytes
            raise DataError(path, "has several 16-bit channels. Save masks as grey or palette images")
        labels = _one_channel(labels, path)
    if labels.dtype != np.uint8:
        if not 0 <= labels.min() <= labels.max() <= 255:
            raise DataError(path, f"has labels from {labels.min()} to {labels.max()}; masks hold 0 to 255")
        if labels.dtype.kind == "f" and (labels % 1).any():
            raise DataError(path, "has labels that are not whole numbers. Was it resized with interpolation?")
    return np.ascontiguousarray(labels, np.uint8)


def is_lossy(image: Any) -> bool:
    return image.format in ("JPEG", "MPO") or "jpeg" in str(image.info.get("compression"))


def doubt_loss(path: str | Path) -> None:
    doubt(path, "is a mask with lossy compression, which makes up labels along every edge. Export it again as PNG")


def _greys_or_indices(indices: NDArray[Any], palette: bytes) -> NDArray[Any]:
    """PNG optimisers turn a grey mask into a palette of its greys, in any order."""
    greys, is_label, is_dark = _greys_of(palette)
    if is_dark.any() and (greys != _RAMP).any() and is_label[indices[::16, ::16]].all():
        used = np.flatnonzero(np.bincount(indices.ravel()))
        if is_label[used].all() and is_dark[used].any() and len(set(greys[used])) == len(used):
            return np.asarray(greys[indices])
    return indices


@functools.lru_cache(maxsize=64)
def _greys_of(palette: bytes) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """For each entry: its grey, whether that could be a label, and whether it could be nothing else."""
    colours = np.frombuffer(palette.ljust(768, b"\0"), np.uint8, 768).reshape(256, 3)
    greys = colours[:, 0]
    is_label = (colours == colours[:, :1]).all(1) & ((greys < _DARKEST_SHOWN) | (greys == 255))
    return greys, is_label, is_label & (greys % 255 > 0)


def _one_channel(pixels: NDArray[Any], path: Path) -> NDArray[Any]:
    grey, alpha = pixels[..., 0], pixels[..., -1]
    if pixels.shape[-1] > 2 and not (pixels[..., :3] == pixels[..., :1]).all():
        raise DataError(path, "is a colour image. Save masks as grey or palette images of class numbers")
    if pixels.shape[-1] == 3 or alpha.min() == 255:
        return grey
    if grey.min() == grey.max() and grey.flat[0] in (0, 255):
        return alpha
    alpha_of = np.zeros(256, np.uint8)
    alpha_of[grey] = alpha
    if (alpha_of[grey] != alpha).any():
        doubt(path, "has shapes in its alpha channel that its greys lack, and only the greys are read. Save it as grey")
    return grey


class Palettes:
    """The palettes of one data set's masks. Numbers are labels only if all masks give each colour the same one."""

    def __init__(self) -> None:
        self._colours: dict[int, tuple[bytes, str]] = {}
        self._agreeing: set[bytes] = set()

    def compare(self, file: str, palette: bytes, read: Callable[[], NDArray[Any]]) -> None:
        """Doubt `file` if an earlier mask coloured its numbers otherwise. `read` gives them, and is seldom called."""
        if not palette or palette in self._agreeing:
            return
        own = {number: palette[3 * number : 3 * number + 3] for number in range(len(palette) // 3)}
        if palette[::3] == palette[1::3] == palette[2::3] and any(0 < grey < _DARKEST_SHOWN for grey in palette):
            self._agreeing.add(palette)  # its greys are its labels
            return
        known = self._colours.copy()
        number_of = {colour: number for number, (colour, _) in sorted(known.items(), reverse=True)}
        clashes = {
            number: known[number if number in known else number_of[colour]][1]
            for number, colour in own.items()
            if (known[number][0] != colour if number in known else colour in number_of)
        }
        if clashes and (used := clashes.keys() & set(np.unique(read()).tolist())):
            doubt(
                file,
                f"gives the value {min(used)} another colour than {clashes[min(used)]} does. The values are read, so "
                "if colours stand for classes, these are mixed up. Save all masks with one palette, or as grey",
                "palettes",
            )
            return
        stated = max(-(-len(palette.rstrip(b"\0")) // 3), 1)  # black pads a palette
        for number in range(stated):
            if own[number] != bytes([number] * 3) or not number:  # and so does a ramp of greys
                self._colours.setdefault(number, (own[number], file))
        if not clashes:
            self._agreeing.add(palette)
