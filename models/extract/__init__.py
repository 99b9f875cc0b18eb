"""`task=extract`."""

from .task import Extract

__all__ = ["Extract"]
