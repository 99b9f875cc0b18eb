"""One model for each built-in data set, with its metrics."""
