"""Videos, and how their files are indexed and decoded."""
