"""Sequences of frames in HDF5, one row for each frame."""

from .datamodule import Sequential

__all__ = ["Sequential"]
