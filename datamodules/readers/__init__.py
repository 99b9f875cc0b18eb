"""What the data sets share: the index of files, and a reader for each file format."""
