"""Running torchvision's and timm's transforms on a picture that is not decoded yet.

A rule for each known class adds to a `Pending` picture. Any other transform gets the picture that the known ones before
it would have made, and runs as it is.
"""

from collections.abc import Callable
from typing import Any


def fuse(transform: Callable[..., Any]) -> Callable[..., Any]:
    """A faster form of a torchvision or timm transform, for a `Dataset` of your own under any loader.

    It takes a Pillow image or a `stoker.Image`, and returns what the original returns. It makes the same draws from the
    same seed, and its pixels are on average within one level of the original's. A class that Stoker does not know
    exactly runs as it is, in its place. Print the result to see which is which.

    Args:
        transform: One of torchvision's v1 or v2 transforms, what timm's `create_transform` returns, or any callable.
    """
    from stoker.pipeline.fuse.fused import Fused  # torchvision is slow to import

    return Fused(transform)
