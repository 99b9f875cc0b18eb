"""Making the table of an archive, or of a folder of them."""
