"""Kinds of argument that several steps take. Stoker checks config values against these annotations."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt

from stoker import Size

Probability = Annotated[float, Field(ge=0, le=1)]
Sides = PositiveInt | tuple[PositiveInt, PositiveInt]
Colour = Annotated[int, Field(ge=0, le=255)] | tuple[int, int, int]
Interpolation = Literal["nearest", "bilinear", "bicubic"]


def sides(size: Sides) -> Size:
    return (size, size) if isinstance(size, int) else (size[0], size[1])


def _ascending(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError("the lower bound first")
    return bounds


Range = Annotated[tuple[PositiveFloat, PositiveFloat], AfterValidator(_ascending)]
ShareRange = Annotated[tuple[Probability, Probability], AfterValidator(_ascending)]
