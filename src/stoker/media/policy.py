"""The operations that RandAugment, TrivialAugment and AutoAugment choose from, at torchvision's magnitudes."""

import functools
import math
from dataclasses import dataclass
from typing import Any, Literal

import torch

from stoker.media.edits import Edit
from stoker.media.geometry.projection import Interpolation, Projection
from stoker.media.geometry.window import Fill, Size, Window

_SIGNED = ("ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate", "Brightness", "Color", "Contrast", "Sharpness")
_WITHOUT_MAGNITUDE = {"AutoContrast": Edit.autocontrast(), "Equalize": Edit.equalize(), "Invert": Edit.invert()}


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

        options: Any = {"interpolation": self.interpolation, "fill": self.fill, "soft_edges": self.like_tensors}
        match name:
            case "TranslateX":
                return Window.crop(size, 0, -int(up_to(150 / 331 * size[1], 32)), *size, fill=self.fill)
            case "TranslateY":
                return Window.crop(size, -int(up_to(150 / 331 * size[0], 32)), 0, *size, fill=self.fill)
            case "ShearX" | "ShearY":
                angle = math.degrees(math.atan(up_to(0.3, 0.99)))
                shear = (angle, 0) if name == "ShearX" else (0, angle)
                return Projection.affine(size, shear=shear, center=(0, 0), **options)
            case "Rotate":
                return Projection.affine(size, -up_to(30, 135), **options)
            case "Brightness" | "Sharpness":
                return (Edit.brightness if name == "Brightness" else Edit.sharpness)(1 + up_to(0.9, 0.99))
            case "Color" | "Contrast":
                return (Edit.saturation if name == "Color" else Edit.contrast)(1 + up_to(0.9, 0.99), self.like_tensors)
            case "Posterize":
                return Edit.posterize(8 - round(level / ((self.bins - 1) / (6 if self.wide else 4))))
            case "Solarize":
                scale = 255 if self.version == 2 else 1
                return Edit.solarize(scale * _magnitudes(255 / scale, 0, self.bins)[level])
        return _WITHOUT_MAGNITUDE.get(name)


@functools.lru_cache(maxsize=256)
def _magnitudes(first: float, last: float, count: int) -> list[float]:
    """In float32, since a threshold or a whole number of pixels may hang on the last digit."""
    return torch.linspace(first, last, count, dtype=torch.float32).tolist()
