"""Detectors that learn from image labels alone."""

from .detector import Detector
from .networks import Pretrained, Small

__all__ = ["Detector", "Pretrained", "Small"]
