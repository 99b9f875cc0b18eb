"""What the data sets of images and of videos share: a file for each sample, and a class for each file."""
