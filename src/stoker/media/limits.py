"""The largest picture and the longest video that are decoded."""

from pathlib import Path

from stoker.base.errors import DataError

MAX_PIXELS = 80_000_000
"""The most pixels in one image or video frame. A larger one is refused."""
MAX_FRAMES = 5_000_000


def check_pixels(path: str | Path, height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise DataError(path, f"declares {width}x{height} pixels; the limit is {MAX_PIXELS:,}")
