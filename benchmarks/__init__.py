"""Stoker against the pipelines that a PyTorch user would write by hand."""
