"""SIFT Flow, and any folder of images with masks."""

from .datamodule import Masks, SiftFlow

__all__ = ["Masks", "SiftFlow"]
