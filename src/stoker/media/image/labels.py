"""Class numbers from the ways in which tools save masks."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.base.errors import DataError
from stoker.media.accept import Accepted, refuse
from stoker.media.geometry.orientation import reoriented
from stoker.media.image.header import has_pages, header_of, opened, packing, read_content

_LOSSY = ("JPEG", "MPO", "AVIF", "HEIF", "JXL", "JPEG2000")  # Pillow cannot tell when the newer ones lose nothing
_DARKEST_SHOWN = 64  # nobody picks a darker grey to show a class in
_RAMP = np.arange(256)


def decode_labels(path: Path, upright: bool, white: int, accept: Accepted) -> NDArray[np.uint8]:
    """The labels [H,W] of a grey or palette image, or of an alpha channel."""
    # From memory: given a path, Pillow maps a turned TIFF with its sides swapped.
    with opened(path, content := read_content(path)) as image:
        is_lossy = image.format in _LOSSY or "jpeg" in str(image.info.get("compression"))
        if is_lossy or (image.format == "WEBP" and b"VP8L" not in content):
            reason = "is a mask in a lossy format, which makes up labels along every edge. Export it again as PNG"
            refuse(path, "lossy", reason, accept)
        if has_pages(image):
            refuse(path, "pages", "has several pages or frames. Save each as a file of its own", accept)
        if len(image.getbands()) > 1 and ";16" in packing(image):  # Pillow keeps only the high bytes
            raise DataError(path, "has several 16-bit channels. Save masks as grey or palette images")
        header = header_of(image)
        labels = reoriented(np.asarray(image), header.orientation if image.format == "TIFF" else 1, undo=True)
    if labels.dtype == bool:
        labels = np.where(labels, white, 0)
    if header.palette:
        labels = _greys_or_indices(labels, header.palette)
    if labels.ndim == 3:
        labels = _one_channel(labels, path, accept)
    if labels.dtype != np.uint8:
        if not 0 <= labels.min() <= labels.max() <= 255:
            raise DataError(path, f"has labels from {labels.min()} to {labels.max()}; masks hold 0 to 255")
        if labels.dtype.kind == "f" and (labels % 1).any():
            raise DataError(path, "has labels that are not whole numbers. Was it resized with interpolation?")
    return reoriented(labels.astype(np.uint8, copy=False), header.orientation if upright else 1)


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


def _one_channel(pixels: NDArray[Any], path: Path, accept: Accepted) -> NDArray[Any]:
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
        refuse(path, "alpha", "has shapes in its alpha channel that its greys lack. Save it as grey", accept)
    return grey


class Palettes:
    """Checks that a data set's palette masks give each class number the same colour.

    Some tools number the colours of each file afresh, so that one number means different classes in different masks.
    """

    def __init__(self) -> None:
        self._colours: dict[int, tuple[bytes, str]] = {}
        self._agreeing: set[bytes] = set()

    def compare(self, file: str, palette: bytes, read: Callable[[], NDArray[Any]]) -> None:
        """Raise `DataError` if an earlier mask coloured this one's numbers otherwise.

        Compare all masks in a fixed order before any worker starts, so that the same ones are refused in every run.

        Args:
            file: The mask's name, for the message.
            palette: Its `Mask.palette`.
            read: Gives its labels. It is called only where palettes differ.
        """
        if not palette or palette in self._agreeing:
            return
        if palette[::3] == palette[1::3] == palette[2::3] and any(0 < grey < _DARKEST_SHOWN for grey in palette):
            return  # its greys are its labels
        own = {number: palette[3 * number : 3 * number + 3] for number in range(len(palette) // 3)}
        known = self._colours.copy()
        number_of = {colour: number for number, (colour, _) in sorted(known.items(), reverse=True)}
        clashes = {
            number: known[number if number in known else number_of[colour]][1]
            for number, colour in own.items()
            if (known[number][0] != colour if number in known else colour in number_of)
        }
        if clashes and (used := clashes.keys() & set(np.unique(read()).tolist())):
            reason = f"gives the value {min(used)} another colour than {clashes[min(used)]} does"
            refuse(file, "palettes", f"{reason}, so their classes are mixed up. Save all masks with one palette")
        stated = max(-(-len(palette.rstrip(b"\0")) // 3), 1)  # black pads a palette
        for number in range(stated):
            if own[number] != bytes([number] * 3) or not number:  # and so does a ramp of greys
                self._colours.setdefault(number, (own[number], file))
        if not clashes:
            self._agreeing.add(palette)
