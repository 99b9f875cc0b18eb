"""The parts of `task=bench`."""
