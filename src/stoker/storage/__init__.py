"""Where bytes come from, and the cache."""
