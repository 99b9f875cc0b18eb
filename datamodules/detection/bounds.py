"""How far outside its image a box may lie."""

from collections.abc import Sequence

import stoker


def overhang(extent: Sequence[float], size: stoker.Size) -> float:
    """By how many pixels x1, y1, x2, y2 leaves an image of `size`; 0 or less if it does not."""
    return max(-extent[0], -extent[1], extent[2] - size[1], extent[3] - size[0])


def far_outside(extent: Sequence[float], size: stoker.Size) -> str | None:
    """The fault, if boxes that span `extent` leave the image by more than rounding and a careless hand explain."""
    if overhang(extent, size) <= 2 + max(size) / 100:
        return None
    left, top, right, bottom = extent
    return f"has boxes far outside the {size[1]}x{size[0]} image: x is {left:g} to {right:g}, y {top:g} to {bottom:g}"
