"""The commands that tests start see `tests` as an installed plugin, so that runs of the toy need no `trust=true`."""
