"""The parts of `task=check`."""
