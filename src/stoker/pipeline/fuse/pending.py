"""A picture on its way through a fused transform: what is still to be done to it, and what it stands for."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import PIL.Image
import torch
from numpy.typing import NDArray
from torchvision import tv_tensors

from stoker.media import Edit, Erasures, Image, Picture, PillowFile, Projection, Size, Spatial, Window, to_floats
from stoker.media.tv import Coordinates
from stoker.pipeline.sample import Sample

_STAND_IN = torch.zeros(())


@dataclass
class Pending:
    """`media` is still uint8, and unread if it came so."""

    media: Any
    """An `Image`, or a `Sample` whose masks and boxes follow."""
    form: Literal["pillow", "tensor", "tv_tensor"]
    """What the original transforms would have made of it by now."""
    info: Callable[[], dict[Any, Any]] = dict
    """Gives its `info` as a Pillow image, such as the EXIF data that a later transform may turn it by."""
    terms: NDArray[np.float64] | None = None
    """The gains and offsets [2,3] that make it float32, if it would be that by now."""
    erased: tuple[int, int, torch.Tensor] | None = None
    is_changed: bool = False

    @classmethod
    def of(cls, value: Any) -> "Pending | None":
        """None unless `value` is an RGB picture of bytes."""
        if isinstance(value, Pending):
            return value
        if type(value) is Sample:
            media = [own for _, _, own in value.find(Spatial)]  # type: ignore[type-abstract]
            is_rgb = [
                own.dtype == np.uint8 and own.shape[own.channel_axis] == 3 for own in media if isinstance(own, Picture)
            ]
            is_alike = len({own.size for own in media}) == 1 and Coordinates not in map(type, media)
            return cls(value, "tensor") if is_rgb and all(is_rgb) and is_alike else None
        if type(value) is Image:
            return cls(value, "pillow") if value.dtype == np.uint8 and value.shape[:-2] == (3,) else None
        if type(value) is UnreadPillow and value.pending:
            return replace(value.pending)
        if isinstance(value, PIL.Image.Image):
            return cls(Image(PillowFile(value)), "pillow", value.info.copy) if value.mode == "RGB" else None
        is_plain = type(value) in (torch.Tensor, tv_tensors.Image) and value.is_cpu and value.dtype == torch.uint8
        if is_plain and value.shape[:-2] == (3,):
            return cls(Image(value.numpy()), "tensor" if type(value) is torch.Tensor else "tv_tensor")
        return None

    @property
    def size(self) -> Size:
        size: Size = self.media.size
        return size

    @property
    def is_tensor(self) -> bool:
        return self.form != "pillow"

    @property
    def is_from_file(self) -> bool:
        return hasattr(getattr(self.media, "file", None), "expect_view")

    @property
    def is_whole_file(self) -> bool:
        return self.is_from_file and not self.is_changed

    def stand_in(self) -> torch.Tensor:
        """A tensor of the picture's shape, for the original to draw its parameters by."""
        return _STAND_IN.expand(3, *self.size)

    def apply(self, change: Edit | Window | Projection | None) -> None:
        if change is not None:
            self.is_changed = True
            self.media = self.media.edit(change) if isinstance(change, Edit) else self.media.warp(change)

    def is_like(self, other: Any) -> bool:
        """Whether both are tensors by now, of one size and on one scale."""
        is_alike = self.is_tensor and isinstance(other, Pending) and self.size == other.size
        return is_alike and (self.terms is other.terms or np.array_equal(self.terms, other.terms))  # type: ignore[arg-type]

    def finished(self) -> Any:
        """What the original transforms would have returned."""
        if isinstance(sample := self.media, Sample):
            for holder, key, picture in sample.pictures() if self.terms is not None else ():
                holder[key] = self._as_floats(holder[key], picture.channel_axis)
            return sample
        pixels = self.media.read()
        if self.form == "pillow":
            height, width = pixels.shape[1:]
            planes = [PIL.Image.frombuffer("L", (width, height), plane, "raw", "L", 0, 1) for plane in pixels.numpy()]
            image = PIL.Image.merge("RGB", planes)
            image.info = self.info()
            return image
        pixels = pixels if self.terms is None else self._as_floats(pixels, -3)
        return tv_tensors.Image(pixels) if self.form == "tv_tensor" else pixels

    def _as_floats(self, pixels: torch.Tensor, axis: int) -> torch.Tensor:
        floats = to_floats(pixels, axis, torch.from_numpy(self.terms))
        if self.erased:
            Erasures.of([self.erased]).apply(floats.movedim(axis, 0)[None])
        return floats


class UnreadPillow(PIL.Image.Image):
    """A Pillow image that is decoded when Pillow asks for its pixels. Fused transforms that get it first never do."""

    pending: Pending | None = None

    def __init__(self, pending: Pending) -> None:
        super().__init__()
        self._mode, self._size, self._info, self.pending = "RGB", pending.size[::-1], pending.info, pending
        del self.info

    @cached_property
    def info(self) -> dict[Any, Any]:  # type: ignore[override]
        return self._info()

    def load(self) -> Any:
        if self.pending:
            self.im, self.pending = self.pending.finished().im, None
        return super().load()


Takes = Literal["any", "bytes", "pillow", "tensor", "scaled", "floats"]
"""`pillow` and `tensor` are two kinds of `bytes`. `scaled` is bytes, or floats that are only a multiple of them."""


class Rule(NamedTuple):
    """How one class of transform is translated."""

    translate: Callable[[Any, Pending], None]
    takes: Takes
    when: Callable[[Any, Pending], object]
    """Whether these settings are known exactly."""
    changes_type: bool

    def fits(self, transform: Any, pending: Pending) -> bool:
        if pending.terms is None:
            kinds = "bytes", "scaled", "tensor" if pending.is_tensor else "pillow"
            has_form = self.takes in kinds
        else:
            is_scaled = self.takes == "scaled" and not pending.terms[1].any()
            has_form = not pending.erased and (self.takes == "floats" or is_scaled)
        return (has_form or self.takes == "any") and bool(self.when(transform, pending))


RULES: dict[type, Rule] = {}

CHOICES: dict[type, Callable[[Any], Iterable[Any]]] = {}
"""For each class that holds other transforms: draws those that run this time."""


def translates(
    *classes: type,
    takes: Takes = "bytes",
    when: Callable[[Any, Pending], object] = lambda *_: True,
    changes_type: bool = False,
) -> Callable[[Callable[[Any, Pending], None]], None]:
    return lambda translate: RULES.update(dict.fromkeys(classes, Rule(translate, takes, when, changes_type)))
