"""Where decoded pixels are kept in the cache."""

from collections.abc import Hashable

from stoker.storage import Cache, CachedFrames

PIXELS_VERSION = 6  # raise it when decoding or resizing gives other pixels

Identity = tuple[str, int, int, int]
"""What `file_identity` gives: a file's path and size, and two numbers that change when the file does."""


def cached_frames(cache: Cache, identity: Identity, variant: Hashable) -> CachedFrames:
    """The entry of one file. `variant` names all else that decides its pixels, such as a size."""
    return CachedFrames(cache, (identity[0], variant), (PIXELS_VERSION, identity))
