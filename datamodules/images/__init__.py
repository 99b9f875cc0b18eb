"""Image classification, from class folders."""

from .datamodule import Images

__all__ = ["Images"]
