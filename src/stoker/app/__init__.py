"""The command line, runs, their folders and sweeps."""
