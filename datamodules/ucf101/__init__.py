"""UCF101, and any folder of class folders of videos."""

from .datamodule import UCF101, Videos

__all__ = ["UCF101", "Videos"]
