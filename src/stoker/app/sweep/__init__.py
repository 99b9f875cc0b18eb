"""Sweeps. Nothing here imports torch."""
