"""Opening pictures that masks or boxes refer to, the way up that those were made."""

from dataclasses import dataclass
from typing import Literal

import stoker

Orientation = Literal["auto", "stored", "upright"]

_FIRST_SIDEWAYS = 5


@dataclass(frozen=True)
class Pictures:
    """A data set's `orientation` and `bit_depth`."""

    orientation: Orientation = "auto"
    bit_depth: int | None = None

    def __post_init__(self) -> None:
        if self.orientation not in ("auto", "stored", "upright"):
            raise stoker.ConfigError(
                f"dataset.orientation: got {self.orientation!r}; expected auto, stored or upright."
            )
        if self.bit_depth is not None and self.bit_depth not in range(8, 17):
            raise stoker.ConfigError(f"dataset.bit_depth: got {self.bit_depth!r}; expected 8 to 16, or null.")

    def open(self, file: str, cache: stoker.Cache, upright: bool) -> stoker.Image:
        return stoker.Image.open(file, cache, upright, self.bit_depth)

    def is_upright(self, file: str, tag: int, fits_stored: bool, fits_upright: bool, marks: str) -> bool:
        """For a `file` with the EXIF orientation `tag`: whether its `marks` were made as a viewer shows it."""
        if self.orientation != "auto":
            return self.orientation == "upright"
        if fits_stored and fits_upright:
            stoker.doubt(
                file,
                f"has the EXIF orientation {tag}, and nothing shows which way up its {marks} made. The stored pixels "
                "are used. If the labelling tool showed it upright, set dataset.orientation=upright, or else stored",
                "orientation",
            )
        return fits_upright and not fits_stored


def upright_size(stored: stoker.Size, tag: int) -> stoker.Size:
    return stored[::-1] if tag >= _FIRST_SIDEWAYS else stored
