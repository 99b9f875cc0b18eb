"""Visual Dialog, from the raw JSON or from the original's preprocessed files."""

from .datamodule import VisDial

__all__ = ["VisDial"]
