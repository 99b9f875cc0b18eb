"""`Loader`: what torch and its frameworks expect of a `DataLoader`, turned into sources and jobs for the engine."""
