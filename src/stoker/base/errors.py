"""Faults that a user can mend. The command line prints them without a traceback; all else is a bug."""

import difflib
import os
from collections.abc import Iterable


class StokerError(Exception):
    """A fault outside the code. The message names the cause and the remedy."""


class ConfigError(StokerError):
    """A wrong override, argument or path."""


class StorageError(StokerError):
    """A store that is out of reach, or that changed under a reader. It is never a reason to skip a sample."""


class DataError(StokerError):
    """A file that cannot be used. The only error that `loader.on_error=skip` skips."""

    def __init__(self, file: str | os.PathLike[str], reason: str, context: str = "") -> None:
        super().__init__(os.fspath(file), reason, context)
        self.file = os.fspath(file)
        self.reason = reason
        self.context = context

    def __str__(self) -> str:
        return f"{self.file}: {self.reason}\n{self.context}".rstrip()


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the closest choices, or all of them when none is close."""
    known = sorted(choices)
    if close := difflib.get_close_matches(word, known):
        return f"Did you mean {' or '.join(close)}?"
    return f"Choose from: {', '.join(known)}." if known else "There is nothing to choose from."
