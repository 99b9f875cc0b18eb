"""Images and masks, and how their files are decoded."""
