"""The built-in data sets: files in, samples out."""
