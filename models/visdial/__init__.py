"""Visual Dialog: an encoder for each round, and a decoder that ranks its candidate answers."""

from .model import DialogModel, decay_to_floor

__all__ = ["DialogModel", "decay_to_floor"]
