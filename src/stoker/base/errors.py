"""Errors that a user can fix. The command line prints them without a traceback; any other is a bug."""

import difflib
import os
from collections.abc import Iterable


class StokerError(Exception):
    """The base class of errors that come from the data or the settings. The message says how to fix them."""


class ConfigError(StokerError):
    """An override, an argument or a path is wrong."""


class StorageError(StokerError):
    """A store that is out of reach, or that changed under a reader. It is never a reason to skip a sample."""


class DataError(StokerError):
    """A file cannot be used. This is the only error that `loader.on_error=skip` skips.

    Args:
        file: The file's path, or the name of what stands for one.
        reason: What is wrong, as words that go on from the file's name, such as "is truncated".
        context: A further line for the message.
    """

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
