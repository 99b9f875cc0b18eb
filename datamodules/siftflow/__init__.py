"""SIFT Flow, and any folder of images with masks."""

from .datamodule import SiftFlow

__all__ = ["SiftFlow"]
