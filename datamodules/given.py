"""Files and arrays that a trained model is asked about."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
import PIL.Image
import PIL.ImageOps
import torch

import stoker


def picture(given: Any, kind: type[stoker.Picture], open_file: Callable[[str], stoker.Picture]) -> Any:
    if isinstance(given, str | os.PathLike):
        return open_file(os.path.expanduser(given))  # noqa: PTH111 (a Path would spoil a URL)
    if isinstance(given, PIL.Image.Image) and kind is stoker.Image:
        return PIL.ImageOps.exif_transpose(given)
    axes = -kind.channel_axis
    if (
        not isinstance(given, np.ndarray | torch.Tensor)
        or given.dtype not in (np.uint8, torch.uint8)
        or given.ndim not in (axes, 2 if kind is stoker.Image else axes)
    ):
        got = f"{given.dtype} {list(given.shape)}" if hasattr(given, "dtype") else type(given).__name__
        raise stoker.ConfigError(
            f"Expected a file, or uint8 RGB pixels of 0 to 255 with {axes} axes, or a list of those; got {got}."
        )
    return PIL.Image.fromarray(np.asarray(given)) if given.ndim == 2 else kind(given)
