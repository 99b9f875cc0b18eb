"""What `task=` selects. A task is built from its config and called with a `stoker.Run`."""
