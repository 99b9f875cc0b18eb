"""Hydra config groups: each folder is a word on the command line."""
