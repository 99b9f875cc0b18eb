"""The entry point that installed `stoker` commands and `run.py` import."""

from stoker.app.cli import main as main
