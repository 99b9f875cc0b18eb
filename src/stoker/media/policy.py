"""The operations that RandAugment, TrivialAugment and AutoAugment choose from, at torchvision's magnitudes."""

import functools
import math
from dataclasses import dataclass
from typing import Any, Literal

import torch

from stoker.media.edits import Edit
from stoker.media.geometry.projection import Interpolation, Projection
from stoker.media.geometry.window import Fill, Size, Window

_GEOMETRY = ("ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate")
_SIGNED = (*_GEOMETRY, "Brightness", "Color", "Contrast", "Sharpness")


@dataclass(frozen=True)
class Policy:
    """The operations of an augmentation policy, such as `ShearX` or `Posterize`, each at `bins` magnitudes.

    Args:
        wide: Whether they reach as far as TrivialAugment's, or only as far as RandAugment's and AutoAugment's.
        bins: The number of magnitudes.
        interpolation: For shears and rotations.
        fill: The colour of what comes into view.
        like_tensors: Whether pixels are as in torchvision's tensors, and not as in Pillow.
        version: Of torchvision's transforms, which round one magnitude differently.
    """

    wide: bool = False
    bins: int = 31
    interpolation: Interpolation = "bilinear"
    fill: Fill = 0
    like_tensors: bool = False
    version: Literal[1, 2] = 2

    names = ("Identity", *_SIGNED, "Posterize", "Solarize", "AutoContrast", "Equalize")
    """What RandAugment and TrivialAugment choose from. AutoAugment also has `Invert`."""

    signed = _SIGNED
    """Those that work in two directions."""

    def change(self, name: str, level: int, sign: int, size: Size) -> Edit | Window | Projection | None:
        """One operation, for `Sample.apply`.

        Args:
            name: One of `names`, or `Invert`.
            level: Its magnitude, from 0 to below `bins`.
            sign: 1 or -1.
            size: The picture's height and width.
        """

        def up_to(usual: float, wide: float) -> float:
            return sign * _magnitudes(0, wide if self.wide else usual, self.bins)[level]

        if name in ("TranslateX", "TranslateY"):
            shift = int(up_to(150 / 331 * size[name == "TranslateX"], 32))
            top, left = (0, -shift) if name == "TranslateX" else (-shift, 0)
            return Window.crop(size, top, left, *size, fill=self.fill)
        if name in _GEOMETRY:
            options: Any = {"interpolation": self.interpolation, "fill": self.fill, "soft_edges": self.like_tensors}
            if name == "Rotate":
                return Projection.affine(size, -up_to(30, 135), **options)
            shear = math.degrees(math.atan(up_to(0.3, 0.99)))
            return Projection.affine(
                size, shear=(shear, 0) if name == "ShearX" else (0, shear), center=(0, 0), **options
            )
        if name in _SIGNED:
            return enhancement(name, 1 + up_to(0.9, 0.99), self.like_tensors)
        if name == "Posterize":
            return Edit.posterize(8 - round(level / ((self.bins - 1) / (6 if self.wide else 4))))
        if name == "Solarize":
            scale = 255 if self.version == 2 else 1
            return Edit.solarize(scale * _magnitudes(255 / scale, 0, self.bins)[level])
        return {"AutoContrast": Edit.autocontrast, "Equalize": Edit.equalize, "Invert": Edit.invert}.get(
            name, lambda: None
        )()


def enhancement(name: str, factor: float, like_tensors: bool) -> Edit:
    if name == "Brightness":
        return Edit.brightness(factor)
    if name == "Sharpness":
        return Edit.sharpness(factor)
    return (Edit.contrast if name == "Contrast" else Edit.saturation)(factor, like_tensors)


@functools.lru_cache(maxsize=256)
def _magnitudes(first: float, last: float, count: int) -> list[float]:
    """In float32, since a threshold or a whole number of pixels may hang on the last digit."""
    return torch.linspace(first, last, count, dtype=torch.float32).tolist()
