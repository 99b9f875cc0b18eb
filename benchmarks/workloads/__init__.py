"""One module for each data set, with `prepare(scratch, data) -> Workload`."""
