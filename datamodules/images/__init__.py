"""Image classification, from class folders or a table."""

from .datamodule import Images

__all__ = ["Images"]
