"""Kinds of argument that several steps take. Stoker checks config values against these annotations."""

from typing import Annotated

from pydantic import Field, PositiveInt

from stoker import Size

Probability = Annotated[float, Field(ge=0, le=1)]
Sides = PositiveInt | tuple[PositiveInt, PositiveInt]


def sides(size: Sides) -> Size:
    return (size, size) if isinstance(size, int) else (size[0], size[1])


def check_range(name: str, bounds: tuple[float, float]) -> None:
    if bounds[0] > bounds[1]:
        raise ValueError(f"{name} is {list(bounds)}; expected the lower bound first")
