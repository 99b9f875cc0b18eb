"""Weakly supervised detection on PASCAL VOC, and on any classes in its layout."""

from .datamodule import Detection

__all__ = ["Detection"]
